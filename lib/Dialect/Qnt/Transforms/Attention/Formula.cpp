//===- Formula.cpp - Elements as functions of their position --------------===//

#include "Formula.h"
#include "SameExtent.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;
using namespace mlir::qnt;

void Linear::add(const Linear &other, int64_t times) {
  for (auto [factor, more] : llvm::zip_equal(factors, other.factors))
    factor += times * more;
  constant += times * other.constant;
  for (auto [term, count] : other.terms) {
    terms[term] += times * count;
    if (terms[term] == 0)
      terms.erase(term);
  }
}

bool Linear::usesOnly(ArrayRef<size_t> axes) const {
  return llvm::all_of(llvm::enumerate(factors), [&](auto factor) {
    return factor.value() == 0 || llvm::is_contained(axes, factor.index());
  });
}

static ArrayRef<int64_t> getShape(Value tensor) {
  return getLogicalShape(tensor.getType());
}

Formula::Formula(linalg::GenericOp space, Value value,
                 ArrayRef<AffineExpr> places)
    : space(space), value(value), places(places) {
  while (step())
    ;
}

/// The axis of the result that each loop is, or 0 where its extent is 1.
static SmallVector<AffineExpr> findAxes(linalg::GenericOp op) {
  Builder builder(op);
  SmallVector<AffineExpr> axes(op.getNumLoops(),
                               builder.getAffineConstantExpr(0));
  for (auto [axis, place, extent] :
       llvm::enumerate(op.getIndexingMapsArray().back().getResults(),
                       getShape(op.getResult(0))))
    if (auto dim = dyn_cast<AffineDimExpr>(place); dim && extent != 1)
      axes[dim.getPosition()] = builder.getAffineDimExpr(axis);
  return axes;
}

Formula::Formula(linalg::GenericOp space, Value scalar)
    : Formula(space, scalar, findAxes(space)) {}

bool Formula::enter(Operation *producer) {
  AffineExpr zero = getAffineConstantExpr(0, value.getContext());
  SmallVector<AffineExpr, 5> inner;
  if (auto generic = dyn_cast<linalg::GenericOp>(producer)) {
    if (errorToBool(checkElementwise(generic)))
      return false;
    for (AffineExpr axis : findAxes(generic))
      inner.push_back(axis.replaceDims(places));
    places = inner;
    value = generic.getBody()->getTerminator()->getOperand(0);
    return true;
  }
  if (!isa<ReshapeOp, ExpandOp, PermuteOp>(producer) ||
      !isa<TensorType>(producer->getOperand(0).getType()))
    return false;
  ArrayRef<int64_t> from = getShape(producer->getOperand(0)),
                    to = getShape(value);
  inner.assign(from.size(), zero);
  auto getLongAxes = [](ArrayRef<int64_t> shape) {
    return llvm::filter_to_vector(
        llvm::seq(shape.size()), [&](size_t axis) { return shape[axis] != 1; });
  };
  if (auto permute = dyn_cast<PermuteOp>(producer)) {
    for (auto [axis, place] : llvm::zip(permute.getAxes(), places))
      inner[axis] = place;
  } else if (isa<ExpandOp>(producer)) {
    // A dynamic extent may turn out to be 1.
    if (ShapedType::isDynamicShape(from))
      return false;
    for (size_t axis : getLongAxes(from))
      inner[axis] = places[to.size() - from.size() + axis];
  } else {
    // Only a reshape that adds or drops axes of 1.
    auto before = getLongAxes(from), after = getLongAxes(to);
    if (before.size() != after.size())
      return false;
    for (auto [source, result] : llvm::zip(before, after)) {
      if (!haveSameExtent(producer->getOperand(0), source, value, result))
        return false;
      inner[source] = places[result];
    }
  }
  places = inner;
  value = producer->getOperand(0);
  return true;
}

bool Formula::step() {
  if (isa<TensorType>(value.getType()))
    return value.getDefiningOp() && enter(value.getDefiningOp());
  if (auto read = value.getDefiningOp<tensor::ExtractOp>();
      read && read.getIndices().empty()) {
    places.clear();
    value = read.getTensor();
    return true;
  }
  auto argument = dyn_cast<BlockArgument>(value);
  auto generic =
      argument ? dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp())
               : nullptr;
  if (!generic)
    return false;
  OpOperand *operand = generic.getMatchingOpOperand(argument);
  places = llvm::map_to_vector<5>(
      generic.getMatchingIndexingMap(operand).getResults(),
      [&](AffineExpr place) { return place.replaceDims(places); });
  value = operand->get();
  return true;
}

static bool isInBody(Operation *op) {
  return op && isa<linalg::GenericOp>(op->getParentOp());
}

std::optional<Linear> Formula::toLinear(int depth) const {
  // Narrower integers would wrap around at lengths that occur.
  Type type = getElementTypeOrSelf(value);
  if (!type.isIndex() && !type.isSignlessInteger(32) &&
      !type.isSignlessInteger(64))
    return std::nullopt;
  linalg::GenericOp root = space;
  Linear linear{SmallVector<int64_t, 5>(getShape(root.getResult(0)).size())};
  if (APInt known; matchPattern(value, m_ConstantInt(&known))) {
    linear.constant = known.getSExtValue();
    return known.isSignedIntN(32) ? std::optional(linear) : std::nullopt;
  }
  Operation *op = depth > 0 ? getOp() : nullptr;
  if (auto index = dyn_cast_if_present<linalg::IndexOp>(op)) {
    AffineExpr place = places[index.getDim()];
    if (auto dim = dyn_cast<AffineDimExpr>(place))
      linear.factors[dim.getPosition()] = 1;
    return isa<AffineDimExpr>(place) || place == 0 ? std::optional(linear)
                                                   : std::nullopt;
  }
  if (isInBody(op) && isa<arith::IndexCastOp, arith::ExtSIOp>(op))
    return getOperand(0).toLinear(depth - 1);
  if (isInBody(op) && isa<arith::AddIOp, arith::SubIOp>(op)) {
    std::optional<Linear> sum = getOperand(0).toLinear(depth - 1),
                          other = getOperand(1).toLinear(depth - 1);
    if (!sum || !other)
      return std::nullopt;
    sum->add(*other, isa<arith::AddIOp>(op) ? 1 : -1);
    return sum;
  }
  if (isInBody(value.getDefiningOp()))
    return std::nullopt;
  for (auto [place, extent] : llvm::zip(places, getShape(value)))
    if (extent != 1 && place != getAffineDimExpr(0, value.getContext()))
      return std::nullopt;
  if (llvm::count_if(getShape(value), [](int64_t n) { return n != 1; }) > 1)
    return std::nullopt;
  linear.terms[value] = 1;
  return linear;
}

namespace {
/// Collects the body and the operands of a new generic.
struct Cloner {
  Value clone(const Formula &formula);
  Value addInput(Value tensor, ArrayRef<AffineExpr> places);
  Value finish(ImplicitLocOpBuilder &outside, Value result,
               ArrayRef<OpFoldResult> sizes);
  void use(AffineExpr place) {
    place.walk([&](AffineExpr part) {
      if (auto dim = dyn_cast<AffineDimExpr>(part))
        used.set(dim.getPosition());
    });
  }

  Cloner(Location loc, size_t rank)
      : builder(loc, loc.getContext()), used(rank) {
    builder.setInsertionPointToStart(&region.emplaceBlock());
  }

  Region region;
  ImplicitLocOpBuilder builder;
  llvm::SmallBitVector used;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  DenseMap<std::pair<Value, AffineMap>, Value> done;
};
} // namespace

Value Cloner::addInput(Value tensor, ArrayRef<AffineExpr> places) {
  llvm::for_each(places, [&](AffineExpr place) { use(place); });
  inputs.push_back(tensor);
  maps.push_back(AffineMap::get(used.size(), 0, places, builder.getContext()));
  return region.addArgument(getElementTypeOrSelf(tensor), tensor.getLoc());
}

Value Cloner::clone(const Formula &formula) {
  std::pair key(formula.value, AffineMap::get(used.size(), 0, formula.places,
                                              builder.getContext()));
  if (Value known = done.lookup(key))
    return known;
  Value copy = formula.value;
  Operation *op = formula.getOp();
  if (isa<TensorType>(copy.getType())) {
    copy = addInput(copy, formula.places);
  } else if (auto index = dyn_cast_if_present<linalg::IndexOp>(op)) {
    AffineExpr place = formula.places[index.getDim()];
    use(place);
    SmallVector<Value> loops;
    for (size_t loop : llvm::seq(used.size()))
      loops.push_back(linalg::IndexOp::create(builder, loop));
    copy =
        affine::expandAffineExpr(builder, builder.getLoc(), place, loops, {});
  } else if (auto read = dyn_cast_if_present<tensor::ExtractOp>(op);
             isInBody(op)) {
    IRMapping mapping;
    for (unsigned operand : llvm::seq(read ? 1U : 0U, op->getNumOperands()))
      mapping.map(op->getOperand(operand), clone(formula.getOperand(operand)));
    copy = builder.clone(*op, mapping)->getResult(0);
  }
  return done[key] = copy;
}

Value Cloner::finish(ImplicitLocOpBuilder &outside, Value result,
                     ArrayRef<OpFoldResult> sizes) {
  linalg::YieldOp::create(builder, result);
  region.addArgument(result.getType(), outside.getLoc());
  maps.push_back(outside.getMultiDimIdentityMap(sizes.size()));
  Value empty = tensor::EmptyOp::create(outside, sizes, result.getType());
  auto generic = linalg::GenericOp::create(
      outside, empty.getType(), inputs, empty, maps,
      SmallVector<utils::IteratorType>(sizes.size(),
                                       utils::IteratorType::parallel));
  generic.getRegion().takeBody(region);
  return generic.getResult(0);
}

Value Formula::materialize(ImplicitLocOpBuilder &builder,
                           llvm::SmallBitVector kept,
                           std::optional<size_t> banned) const {
  linalg::GenericOp root = space;
  Cloner cloner(builder.getLoc(), kept.size());
  Value result = cloner.clone(*this);
  if (banned && cloner.used[*banned])
    return {};
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(builder, builder.getLoc(), root.getOutputs()[0]);
  kept |= cloner.used;
  for (auto [axis, size] : llvm::enumerate(sizes))
    size = kept[axis] ? size : builder.getIndexAttr(1);
  // A tensor that is given needs no copy if its axes are in order.
  auto order = llvm::filter_to_vector(places, llvm::IsaPred<AffineDimExpr>);
  auto expected = llvm::map_to_vector(kept.set_bits(), [&](unsigned axis) {
    return builder.getAffineDimExpr(axis);
  });
  llvm::erase_if(expected, [&](AffineExpr axis) {
    return isOneInteger(sizes[cast<AffineDimExpr>(axis).getPosition()]);
  });
  if (isa<TensorType>(value.getType()) && llvm::equal(order, expected) &&
      llvm::count_if(getShape(value), [](int64_t n) { return n != 1; }) ==
          int64_t(order.size()))
    return ReshapeOp::create(builder, value, sizes);
  return cloner.finish(builder, result, sizes);
}

Value qnt::materialize(
    ImplicitLocOpBuilder &builder, const Linear &linear,
    function_ref<Value(ImplicitLocOpBuilder &, Value)> adjust) {
  SmallVector<OpFoldResult> sizes;
  for (auto [term, count] : linear.terms)
    for (auto [axis, extent] : llvm::enumerate(getShape(term)))
      if (extent != 1)
        sizes = {tensor::getMixedSize(builder, builder.getLoc(), term, axis)};
  Cloner cloner(builder.getLoc(), sizes.size());
  ImplicitLocOpBuilder &body = cloner.builder;
  Value sum = arith::ConstantIntOp::create(body, linear.constant, 64);
  for (auto [term, count] : linear.terms) {
    Value number = term;
    if (isa<TensorType>(term.getType()))
      number = cloner.addInput(
          term, llvm::map_to_vector(getShape(term), [&](int64_t n) {
            return n == 1 ? body.getAffineConstantExpr(0)
                          : body.getAffineDimExpr(0);
          }));
    number = getValueOrCreateCastToIndexLike(body, body.getLoc(),
                                             body.getI64Type(), number);
    sum = arith::AddIOp::create(
        body, sum,
        arith::MulIOp::create(body, number,
                              arith::ConstantIntOp::create(body, count, 64)));
  }
  return cloner.finish(builder, adjust ? adjust(body, sum) : sum, sizes);
}
