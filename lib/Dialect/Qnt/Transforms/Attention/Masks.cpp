//===- Masks.cpp - Masks as attention's options ---------------------------===//

#include "Masks.h"

using namespace mlir;
using namespace mlir::qnt;

SmallVector<OpFoldResult> qnt::toFourAxes(ImplicitLocOpBuilder &builder,
                                          ArrayRef<OpFoldResult> sizes) {
  SmallVector<OpFoldResult> four(sizes);
  while (four.size() < 4)
    four.insert(four.begin(), builder.getIndexAttr(1));
  while (four.size() > 4) {
    auto get = [&](size_t axis) {
      return getValueOrCreateConstantIndexOp(builder, builder.getLoc(),
                                             four[axis]);
    };
    four[1] =
        getAsOpFoldResult(builder.createOrFold<arith::MulIOp>(get(1), get(2)));
    four.erase(four.begin() + 2);
  }
  return four;
}

namespace {

/// A mask that shows each query one stretch of keys.
class Band {
public:
  static std::optional<Band> of(const Masking &mask);
  void apply(ImplicitLocOpBuilder &builder, AttentionOp op) const;
  bool hidesWholly() const { return std::isinf(fill); }

private:
  explicit Band(linalg::GenericOp space)
      : shape(getLogicalShape(space.getResult(0).getType())),
        key(shape.size() - 1), query(key - 1) {}

  /// Requires `formula` to be `isTrue` for a key to be seen.
  bool require(const Formula &formula, bool isTrue);
  bool require(arith::CmpIPredicate predicate, const Linear &a, Linear b);

  ArrayRef<int64_t> shape;
  size_t key, query;
  /// Of the keys that are seen. Both may have the query's index as a term.
  std::optional<Linear> first, last;
  /// If the bound is compared without its sign: the least length for which it
  /// isn't negative, and so doesn't show every key.
  std::optional<int64_t> unsignedFrom;
  bool isCausal = false;
  std::optional<int64_t> window;
  double fill = 0;
};

} // namespace

static bool isNotNegative(const Linear &linear) {
  return linear.terms.empty() && linear.constant >= 0 &&
         llvm::all_of(linear.factors, [](int64_t n) { return n >= 0; });
}

bool Band::require(arith::CmpIPredicate predicate, const Linear &a, Linear b) {
  using Predicate = arith::CmpIPredicate;
  switch (predicate) {
  case Predicate::eq:
  case Predicate::ne:
    return false;
  case Predicate::sgt:
    return require(Predicate::slt, b, a);
  case Predicate::sge:
    return require(Predicate::sle, b, a);
  case Predicate::ugt:
    return require(Predicate::ult, b, a);
  case Predicate::uge:
    return require(Predicate::ule, b, a);
  default:
    break;
  }
  bool isStrict = predicate == Predicate::slt || predicate == Predicate::ult;
  if ((predicate == Predicate::ult || predicate == Predicate::ule) &&
      !(isNotNegative(a) && isNotNegative(b))) {
    // Only "key < length" and "key <= position" stay one stretch.
    if (!isNotNegative(a) || a.constant != 0 || !a.usesOnly(key) ||
        !b.usesOnly({}))
      return false;
    unsignedFrom = isStrict ? 0 : 1;
  }
  // Now 0 <= b.
  b.add(a, -1);
  b.constant -= isStrict;
  int64_t factor = std::exchange(b.factors[key], 0);
  std::optional<Linear> &bound = factor < 0 ? last : first;
  if (std::abs(factor) != 1 || bound || !b.usesOnly(query))
    return false;
  bound = Linear{SmallVector<int64_t, 5>(shape.size())};
  bound->add(b, -factor);
  return true;
}

bool Band::require(const Formula &formula, bool isTrue) {
  Operation *op = formula.getOp();
  if (!op || !isa<linalg::GenericOp>(op->getParentOp()))
    return false;
  if (isTrue ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op))
    return require(formula.getOperand(0), isTrue) &&
           require(formula.getOperand(1), isTrue);
  if (isa<arith::XOrIOp>(op) &&
      matchPattern(formula.getOperand(1).value, m_One()))
    return require(formula.getOperand(0), !isTrue);
  auto test = dyn_cast<arith::CmpIOp>(op);
  if (!test)
    return false;
  std::optional<Linear> a = formula.getOperand(0).toLinear(),
                        b = formula.getOperand(1).toLinear();
  return a && b &&
         require(isTrue ? test.getPredicate()
                        : arith::invertPredicate(test.getPredicate()),
                 *a, *b);
}

std::optional<Band> Band::of(const Masking &mask) {
  Band band(mask.formula.space);
  if (band.shape.size() < 2)
    return std::nullopt;
  Formula condition = mask.formula;
  bool isSeenIfTrue = !mask.hidesWhereTrue;
  band.fill = mask.fill.value_or(0);
  if (!mask.fill) {
    // Adding zero or so much that any score is rounded away is a choice too.
    if (!condition.getOp<arith::SelectOp>())
      return std::nullopt;
    isSeenIfTrue = findConstant(condition.getOperand(1).value) == 0;
    band.fill = findConstant(condition.getOperand(isSeenIfTrue ? 2 : 1).value)
                    .value_or(0);
    if (findConstant(condition.getOperand(isSeenIfTrue ? 1 : 2).value) != 0 ||
        !(band.fill <= -1e30))
      return std::nullopt;
    condition = condition.getOperand(0);
  }
  if (!band.require(condition, isSeenIfTrue) || !band.last)
    return std::nullopt;
  Linear &last = *band.last;
  // Of fewer axes, the first isn't the batch.
  for (auto [term, count] : last.terms)
    if (band.shape.size() < 4 &&
        countElements(getLogicalShape(term.getType())) != 1)
      return std::nullopt;
  int64_t slope = last.factors[band.query];
  band.isCausal = slope == 1 || (band.first && band.shape[band.query] == 1);
  if (slope != 0 && slope != 1)
    return std::nullopt;
  if (band.first) {
    Linear width = last;
    width.add(*band.first, -1);
    if (!band.isCausal || band.unsignedFrom || !width.usesOnly({}) ||
        !width.terms.empty() || width.constant < 0)
      return std::nullopt;
    band.window = width.constant + 1;
  }
  last.factors[band.query] = 0;
  return band;
}

void Band::apply(ImplicitLocOpBuilder &builder, AttentionOp op) const {
  op.setUnseen(std::isinf(fill) ? Unseen::Nan : Unseen::Mean);
  if (isCausal)
    op.setCausal(true);
  if (window)
    op.setWindow(*window);
  Linear length = last.value_or(Linear());
  OpFoldResult queries =
      isCausal
          ? tensor::getMixedSize(builder, builder.getLoc(), op.getQueries(), 2)
          : builder.getIndexAttr(1);
  if (std::optional<int64_t> known = getConstantIntValue(queries))
    length.constant += *known;
  else
    ++length.terms[cast<Value>(queries)];
  if (length.terms.empty() && length.constant == shape[key])
    return;
  auto wrapAround = [&](ImplicitLocOpBuilder &body, Value count) -> Value {
    if (!unsignedFrom)
      return count;
    auto constant = [&](int64_t n) {
      return arith::ConstantIntOp::create(body, n, 64);
    };
    Value wraps = arith::CmpIOp::create(body, arith::CmpIPredicate::slt, count,
                                        constant(*unsignedFrom));
    return arith::SelectOp::create(body, wraps, constant(INT64_MAX), count);
  };
  op.getLengthsMutable().assign(materialize(builder, length, wrapAround));
  op.setLenient(true);
}

/// With one axis for the heads, as the op takes it.
static Value materializeMask(ImplicitLocOpBuilder &builder,
                             const Masking &mask) {
  linalg::GenericOp space = mask.formula.space;
  size_t rank = getLogicalShape(space.getResult(0).getType()).size();
  llvm::SmallBitVector kept(rank);
  Value tensor = mask.formula.materialize(builder, kept);
  // Axes that are joined must all be there, or none.
  if (rank > 4 &&
      countElements(getLogicalShape(tensor.getType()).slice(1, rank - 3)) != 1)
    tensor = mask.formula.materialize(builder, kept.set(1, rank - 2));
  if (mask.hidesWhereTrue) {
    AffineMap same = builder.getMultiDimIdentityMap(rank);
    tensor =
        linalg::GenericOp::create(
            builder, tensor.getType(), tensor, tensor, ArrayRef{same, same},
            SmallVector<utils::IteratorType>(rank,
                                             utils::IteratorType::parallel),
            [](OpBuilder &body, Location loc, ValueRange elements) {
              Value yes = arith::ConstantIntOp::create(body, loc, 1, 1);
              linalg::YieldOp::create(
                  body, loc,
                  arith::XOrIOp::create(body, loc, elements[0], yes)
                      .getResult());
            })
            .getResult(0);
  }
  return ReshapeOp::create(
      builder, tensor,
      toFourAxes(builder,
                 tensor::getMixedSizes(builder, builder.getLoc(), tensor)));
}

Error qnt::applyMasks(ImplicitLocOpBuilder &builder, AttentionOp op,
                      ArrayRef<Masking> masks) {
  if (!masks.empty())
    op.setUnseen(Unseen::Nan);
  bool hasBand = false;
  for (const Masking &mask : masks) {
    // A finite fill would compete with what the other mask leaves.
    std::optional<Band> band = hasBand ? std::nullopt : Band::of(mask);
    if (band && (masks.size() == 1 || band->hidesWholly())) {
      band->apply(builder, op);
      hasBand = true;
      continue;
    }
    bool isFinite = mask.fill && !std::isinf(*mask.fill);
    if (op.getMask() || (isFinite && masks.size() > 1))
      return makeError("there are several masks; join them into one, or make "
                       "one causal with -inf");
    op.getMaskMutable().assign(materializeMask(builder, mask));
    if (isFinite)
      op.setUnseen(Unseen::Mean);
  }
  return Error::success();
}
