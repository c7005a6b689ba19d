//===- Caches.cpp - Keys and values, and writes of them -------------------===//

#include "Caches.h"
#include "Dialect/Host/Extents.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Qnt/Transforms/FloatConversions.h"
#include "Formula.h"
#include "SameExtent.h"

using namespace mlir;
using namespace mlir::qnt;

static ArrayRef<int64_t> getShape(Value tensor) {
  return getLogicalShape(tensor.getType());
}

/// Whether broadcasting batch axes repeats each matrix for neighbors, as a
/// group does for its heads. Taking the matrices in turn would be another
/// order.
static bool repeatsInPlace(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  bool hasRepeated = false;
  for (auto [axis, extent] : llvm::enumerate(to.drop_back(2))) {
    size_t fromEnd = to.size() - axis;
    int64_t own = fromEnd <= from.size() ? from[from.size() - fromEnd] : 1;
    if (own != 1 && hasRepeated)
      return false;
    hasRepeated |= own == 1 && extent != 1;
  }
  return true;
}

static bool keepsMatrices(Operation *op) {
  Value source = op->getOperand(0), result = op->getResult(0);
  size_t from = getShape(source).size(), to = getShape(result).size();
  return from >= 2 && haveSameExtent(source, from - 1, result, to - 1) &&
         haveSameExtent(source, from - 2, result, to - 2);
}

/// Goes back through a generic that copies, widens or scales.
static std::optional<CacheOperand>
skipGeneric(linalg::GenericOp op, CacheOperand cache, bool mayScale) {
  if (errorToBool(checkElementwise(op)) ||
      !op.getIndexingMapsArray().back().isIdentity())
    return std::nullopt;
  Value element = op.getBody()->getTerminator()->getOperand(0);
  while (Operation *inner = element.getDefiningOp()) {
    std::optional<double> factor = mayScale && isa<arith::MulFOp>(inner)
                                       ? findConstant(inner->getOperand(1))
                                       : std::nullopt;
    if (!factor && !isa<arith::ExtFOp>(inner))
      return std::nullopt;
    cache.scale *= factor.value_or(1);
    element = inner->getOperand(0);
  }
  if (element.getParentBlock() != op.getBody() ||
      !isa<Float32Type, Float16Type, BFloat16Type>(element.getType()))
    return std::nullopt;
  OpOperand *source = op.getMatchingOpOperand(cast<BlockArgument>(element));
  ArrayRef<int64_t> to = getShape(cache.tensor);
  Shape from(to.size(), 1), loops;
  for (auto [place, extent] :
       llvm::zip(op.getMatchingIndexingMap(source).getResults(),
                 op.getShape(source))) {
    auto dim = dyn_cast<AffineDimExpr>(place);
    if (!dim && extent != 1)
      return std::nullopt;
    loops.push_back(dim ? dim.getPosition() : -1);
    if (dim)
      from[dim.getPosition()] = extent;
  }
  auto rank = int64_t(to.size());
  if (loops.size() < 2 || std::min(loops.back(), loops.end()[-2]) != rank - 2 ||
      std::max(loops.back(), loops.end()[-2]) != rank - 1)
    return std::nullopt;
  cache.isTransposed ^= loops.back() != rank - 1;
  loops.pop_back_n(2);
  llvm::erase(loops, -1);
  cache.tensor = source->get();
  return llvm::is_sorted(loops) && repeatsInPlace(from, to)
             ? std::optional(cache)
             : std::nullopt;
}

static std::optional<CacheOperand> skip(CacheOperand cache, bool mayScale) {
  Operation *op = cache.tensor.getDefiningOp();
  if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op))
    return skipGeneric(generic, cache, mayScale);
  if (!op || op->getNumOperands() == 0)
    return std::nullopt;
  Value source = op->getOperand(0);
  bool isSkipped =
      TypeSwitch<Operation *, bool>(op)
          .Case([](ReshapeOp reshape) { return keepsMatrices(reshape); })
          .Case([&](ExpandOp expand) {
            return keepsMatrices(expand) &&
                   ShapedType::isStaticShape(getShape(source).drop_back(2)) &&
                   repeatsInPlace(getShape(source), getShape(cache.tensor));
          })
          .Case([&](PermuteOp permute) {
            Shape axes(permute.getAxes());
            std::swap(axes.back(), axes.end()[-2]);
            cache.isTransposed ^= true;
            return llvm::is_sorted(axes);
          })
          .Case([&](CastOp cast) {
            return cast.getType().getElementType().isF32() &&
                   isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(source));
          })
          .Case([](DequantizeOp) { return true; })
          .Default(false);
  cache.tensor = source;
  return isSkipped ? std::optional(cache) : std::nullopt;
}

Expected<CacheOperand> CacheOperand::of(MatmulOp op, bool areKeys) {
  ArrayRef<int64_t> result = getShape(op.getResult());
  if (getShape(op.getLhs()).drop_back(2) != result.drop_back(2) ||
      !repeatsInPlace(getShape(op.getRhs()), result))
    return makeError("the heads that share {0} aren't neighbors",
                     areKeys ? "keys" : "values");
  CacheOperand cache{op.getRhs(), op.getTransposeRhs() != areKeys},
      best = cache;
  // A dynamic batch is only told from the groups where each has an axis.
  while (std::optional<CacheOperand> next = skip(cache, /*mayScale=*/areKeys)) {
    cache = *next;
    ArrayRef<int64_t> batch = getShape(cache.tensor).drop_back(2);
    if (batch.size() == 2 || ShapedType::isStaticShape(batch))
      best = cache;
  }
  return best;
}

Expected<Value> CacheOperand::arrange(ImplicitLocOpBuilder &builder,
                                      int64_t batches, int64_t heads) const {
  auto move = [&](const LayoutOperands &operands) -> Expected<Value> {
    Expected<Type> type = operands.inferType();
    if (Error error = type ? operands.check(*type) : type.takeError())
      return error;
    return operands.create(builder, builder.getLoc(), *type);
  };
  Value cache = tensor;
  if (isTransposed) {
    auto axes = llvm::to_vector(llvm::seq<int64_t>(getShape(cache).size()));
    std::swap(axes.back(), axes.end()[-2]);
    if (Error error =
            move({MoveKind::Permute, cache, {}, axes}).moveInto(cache))
      return error;
  }
  ArrayRef<int64_t> batch = getShape(cache).drop_back(2);
  std::optional<int64_t> matrices = countElements(batch);
  int64_t groups = batches > 0 && matrices && *matrices % batches == 0
                       ? *matrices / batches
                   : batch.size() == 2 && batch[0] == batches ? batch[1]
                                                              : 0;
  if (groups <= 0 || heads <= 0 || heads % groups != 0)
    return makeError(
        "the keys or the values have batch axes {0}; expected a "
        "static number of groups for each entry, which divides the "
        "number of heads",
        formatShape(batch));
  if (batch == ArrayRef{batches, groups})
    return cache;
  SmallVector<OpFoldResult> sizes = {builder.getIndexAttr(batches),
                                     builder.getIndexAttr(groups)};
  Extents extents = getExtents(builder, cache);
  llvm::append_range(sizes, getAsOpFoldResult(ArrayRef(extents).take_back(2)));
  return move({MoveKind::Reshape, cache, {}, {}, sizes});
}

/// Null unless the slice takes the first keys of every group, whole.
static SliceOp findPrefix(Value cache) {
  auto slice = cache.getDefiningOp<SliceOp>();
  if (!slice ||
      !llvm::all_of(slice.getStaticOffsets(),
                    [](int64_t n) { return n == 0; }) ||
      !llvm::all_of(slice.getStaticSteps(), [](int64_t n) { return n == 1; }))
    return nullptr;
  return llvm::all_of(ArrayRef<size_t>{0, 1, 3},
                      [&](size_t axis) {
                        return haveSameExtent(slice.getSource(), axis, cache,
                                              axis);
                      })
             ? slice
             : nullptr;
}

void qnt::absorbSlices(AttentionOp op) {
  SliceOp keys = findPrefix(op.getKeys()), values = findPrefix(op.getValues());
  if (!keys || !values || op.getLengths() || op.getMask() ||
      op.getUnseen() != Unseen::Zeros || !haveSameExtent(keys, 2, values, 2) ||
      !haveSameExtent(keys.getSource(), 2, values.getSource(), 2))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Linear length;
  if (int64_t known = keys.getStaticSizes()[2]; known != dynamicExtent)
    length.constant = known;
  else
    length.terms[keys.getSizes()[llvm::count(
        keys.getStaticSizes().take_front(2), dynamicExtent)]] = 1;
  op.getLengthsMutable().assign(materialize(builder, length));
  op.setLenient(false);
  op.getKeysMutable().assign(keys.getSource());
  op.getValuesMutable().assign(values.getSource());
}

/// The tensor whose own element a scalar is, perhaps widened.
static Value findOwnElement(linalg::GenericOp op, Value scalar) {
  if (auto widening = scalar.getDefiningOp<arith::ExtFOp>())
    scalar = widening.getIn();
  auto argument = dyn_cast<BlockArgument>(scalar);
  if (!argument || argument.getOwner() != op.getBody())
    return {};
  OpOperand *operand = op.getMatchingOpOperand(argument);
  return readsInOrder(op, *operand) && operand->get().getType() == op.getType(0)
             ? operand->get()
             : Value();
}

UpdateOp qnt::raiseUpdate(linalg::GenericOp op) {
  if (op.getNumResults() != 1)
    return nullptr;
  Value element = op.getBody()->getTerminator()->getOperand(0);
  auto narrowing = element.getDefiningOp<arith::TruncFOp>();
  auto choice = (narrowing ? narrowing.getIn() : element)
                    .getDefiningOp<arith::SelectOp>();
  if (!choice || choice->getBlock() != op.getBody() ||
      errorToBool(checkElementwise(op)))
    return nullptr;
  Formula condition(op, choice.getCondition());
  auto test = condition.getOp<arith::CmpIOp>();
  bool isEqual = test && test.getPredicate() == arith::CmpIPredicate::eq;
  if (!isEqual && (!test || test.getPredicate() != arith::CmpIPredicate::ne))
    return nullptr;
  Value target = findOwnElement(op, choice.getOperand(isEqual ? 2 : 1));
  std::optional<Linear> difference = condition.getOperand(0).toLinear(),
                        other = condition.getOperand(1).toLinear();
  if (!target || !difference || !other)
    return nullptr;
  difference->add(*other, -1);
  size_t axis =
      llvm::find_if(difference->factors, [](int64_t n) { return n != 0; }) -
      difference->factors.begin();
  ArrayRef<int64_t> shape = getShape(target);
  if (axis == 0 || axis == shape.size() || shape[axis] < 1 ||
      std::abs(difference->factors[axis]) != 1 || !difference->usesOnly(axis) ||
      difference->terms.empty())
    return nullptr;

  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value rows =
      Formula(op, choice.getOperand(isEqual ? 1 : 2))
          .materialize(builder,
                       llvm::SmallBitVector(shape.size(), true).reset(axis),
                       axis);
  if (!rows)
    return nullptr;
  if (narrowing)
    rows = convertFloats(builder, op.getLoc(), rows, element.getType());
  Linear start{SmallVector<int64_t, 5>(shape.size())};
  start.add(*difference, -std::exchange(difference->factors[axis], 0));
  auto update = UpdateOp::create(builder, target, rows,
                                 materialize(builder, start), axis);
  update.setLenient(true);
  IRRewriter(op).replaceOp(op, update);
  return update;
}
