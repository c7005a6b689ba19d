//===- Terms.cpp - One element of a chain of elementwise ops --------------===//

#include "Terms.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

Term Term::of(Value root) {
  return {root, AffineMap::getMultiDimIdentityMap(
                    getLogicalShape(root.getType()).size(), root.getContext())};
}

static bool isInBody(Value value) {
  return isa<linalg::LinalgOp>(value.getParentBlock()->getParentOp());
}

/// What the body yields, if an elementwise op makes the tensor.
static std::optional<Term> enter(Term tensor) {
  auto op = tensor.value.getDefiningOp<linalg::LinalgOp>();
  if (!op || op.getNumReductionLoops() != 0 || !isMemoryEffectFree(op))
    return std::nullopt;
  auto result = cast<OpResult>(tensor.value);
  AffineMap map = op.getIndexingMapMatchingResult(result);
  if (!map.isPermutation())
    return std::nullopt;
  return Term{
      op.getBlock()->getTerminator()->getOperand(result.getResultNumber()),
      inversePermutation(map).compose(tensor.map)};
}

Term Term::settle() const {
  if (auto argument = dyn_cast<BlockArgument>(value);
      argument && isInBody(value)) {
    auto op = cast<linalg::LinalgOp>(argument.getOwner()->getParentOp());
    OpOperand *operand = op.getMatchingOpOperand(argument);
    return Term{operand->get(), op.getMatchingIndexingMap(operand).compose(map)}
        .settle();
  }
  std::optional<Term> inner = enter(*this);
  bool isCopy =
      inner && (isa<BlockArgument>(inner->value) || !isInBody(inner->value));
  return isCopy ? inner->settle() : *this;
}

Term Term::open() const {
  Term settled = settle();
  return enter(settled).value_or(settled);
}

Shape qnt::intersectBlocks(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  Shape block;
  for (auto [x, y] : llvm::zip_equal(a, b))
    block.push_back(x == wholeAxis ? y : y == wholeAxis ? x : std::gcd(x, y));
  return block;
}

static TypedAttr findSplat(Value tensor) {
  SplatElementsAttr splat;
  return matchPattern(tensor, m_Constant(&splat))
             ? splat.getSplatValue<TypedAttr>()
             : nullptr;
}

/// The position that an integer is, or its quotient by a constant.
static AffineExpr findPlace(Term term) {
  Operation *op = term.getOp();
  if (auto index = dyn_cast_if_present<linalg::IndexOp>(op))
    return term.map.getResult(index.getDim());
  if (!isa_and_present<arith::DivUIOp, arith::DivSIOp, arith::FloorDivSIOp>(op))
    return nullptr;
  AffineExpr dividend = findPlace(term.getOperand(0));
  int64_t divisor = getConstantIntValue(op->getOperand(1)).value_or(0);
  return dividend && divisor > 0 ? dividend.floorDiv(divisor) : nullptr;
}

Shape Term::findBlock() const {
  Shape block(map.getNumDims(), wholeAxis);
  auto follow = [&](AffineExpr place) {
    int64_t step = 1;
    if (auto quotient = dyn_cast<AffineBinaryOpExpr>(place);
        place.getKind() == AffineExprKind::FloorDiv &&
        isa<AffineDimExpr>(quotient.getLHS()))
      if (auto divisor = dyn_cast<AffineConstantExpr>(quotient.getRHS()))
        step = std::max<int64_t>(divisor.getValue(), 1);
    for (auto [axis, extent] : llvm::enumerate(block))
      if (place.isFunctionOfDim(axis))
        extent = intersectBlocks(extent, step)[0];
  };
  SmallVector<Term> pending = {*this};
  DenseSet<std::pair<Value, AffineMap>> seen;
  while (!pending.empty()) {
    Term term = pending.pop_back_val().settle();
    if (!seen.insert({term.value, term.map}).second || findSplat(term.value))
      continue;
    if (isa<TensorType>(term.value.getType())) {
      for (auto [place, extent] : llvm::zip(
               term.map.getResults(), getLogicalShape(term.value.getType())))
        if (extent != 1)
          follow(place);
    } else if (AffineExpr place = findPlace(term)) {
      follow(place);
    } else if (isInBody(term.value)) {
      if (term.getOp()->getNumRegions() != 0)
        llvm::for_each(term.map.getResults(), follow);
      for (Value operand : term.getOp()->getOperands())
        if (isInBody(operand))
          pending.push_back({operand, term.map});
    }
  }
  return block;
}

TermBuilder::TermBuilder(ImplicitLocOpBuilder &outer, Value root)
    : TermBuilder(outer, getLogicalShape(root.getType()),
                  getExtents(outer, root),
                  Shape(getLogicalShape(root.getType()).size(), 1)) {}

TermBuilder::TermBuilder(ImplicitLocOpBuilder &outer, ArrayRef<int64_t> shape,
                         ValueRange sizes, ArrayRef<int64_t> block)
    : ImplicitLocOpBuilder(outer.getLoc(), outer.getContext()), outer(outer),
      shape(shape), sizes(sizes) {
  SmallVector<AffineExpr> origin;
  for (auto [axis, extent] : llvm::enumerate(block))
    origin.push_back(extent == wholeAxis ? getAffineConstantExpr(0)
                                         : getAffineDimExpr(axis) * extent);
  toRoot = AffineMap::get(shape.size(), 0, origin, getContext());
  setInsertionPointToStart(&region.emplaceBlock());
}

Value TermBuilder::readTensor(Value tensor, AffineMap map) {
  if (TypedAttr element = findSplat(tensor))
    return arith::ConstantOp::create(*this, element);
  Type element = getElementTypeOrSelf(tensor);
  // Compiled code has no tensors of integers that are narrower than a byte.
  if (DenseIntElementsAttr narrow; !isPassable(tensor.getType()) &&
                                   matchPattern(tensor, m_Constant(&narrow)) &&
                                   element.getIntOrFloatBitWidth() < 8) {
    Value bytes = arith::ConstantOp::create(
        outer, narrow.mapValues(getI8Type(), [](const APInt &code) {
          return code.sext(8);
        }));
    return arith::TruncIOp::create(*this, element, readTensor(bytes, map));
  }
  inputs.push_back(tensor);
  maps.push_back(simplifyAffineMap(map.compose(toRoot)));
  return region.addArgument(element, getLoc());
}

Value TermBuilder::compute(Term term) {
  Operation *op = term.getOp();
  if (auto index = dyn_cast<linalg::IndexOp>(op)) {
    SmallVector<Value> position;
    for (size_t axis : llvm::seq(shape.size()))
      position.push_back(linalg::IndexOp::create(*this, axis));
    return affine::expandAffineExpr(
        *this, getLoc(), term.map.compose(toRoot).getResult(index.getDim()),
        position, {});
  }
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  IRMapping mapping;
  for (Value operand : used)
    if (isInBody(operand))
      mapping.map(operand, read({operand, term.map}));
  return clone(*op, mapping)
      ->getResult(cast<OpResult>(term.value).getResultNumber());
}

Value TermBuilder::read(Term term) {
  term = substitutes.lookup_or(term.value, term).settle();
  if (Value found = known.lookup({term.value, term.map}))
    return found;
  Value element = isa<TensorType>(term.value.getType())
                      ? readTensor(term.value, term.map)
                  : isInBody(term.value) ? compute(term)
                                         : term.value;
  return known[{term.value, term.map}] = element;
}

Value TermBuilder::read(Term term, Type type, bool isUnsigned) {
  return convertScalarToDtype(*this, getLoc(), read(term), type, isUnsigned);
}

Value TermBuilder::getNumber(Type type, int64_t number) {
  return createScalarOrSplatConstant(
      *this, getLoc(), type,
      APInt(64, number).sextOrTrunc(type.getIntOrFloatBitWidth()));
}

Value TermBuilder::finish(Value element) {
  auto type = RankedTensorType::get(shape, element.getType());
  if (auto argument = dyn_cast<BlockArgument>(element);
      argument && argument.getOwner() == getBlock() &&
      maps[argument.getArgNumber()].isIdentity() &&
      inputs[argument.getArgNumber()].getType() == type)
    return inputs[argument.getArgNumber()];
  if (Attribute number;
      type.hasStaticShape() && matchPattern(element, m_Constant(&number)))
    return arith::ConstantOp::create(outer,
                                     DenseElementsAttr::get(type, number));
  region.addArgument(element.getType(), getLoc());
  linalg::YieldOp::create(*this, element);
  maps.push_back(getMultiDimIdentityMap(shape.size()));
  Value empty = tensor::EmptyOp::create(outer, type, getDynamic(shape, sizes));
  auto generic = linalg::GenericOp::create(
      outer, type, inputs, empty, maps,
      SmallVector<utils::IteratorType>(shape.size(),
                                       utils::IteratorType::parallel));
  generic.getRegion().takeBody(region);
  return generic.getResult(0);
}
