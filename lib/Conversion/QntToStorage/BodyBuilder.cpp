//===- BodyBuilder.cpp - The bodies of storage ops ------------------------===//

#include "BodyBuilder.h"
#include "Dialect/Host/Scalars.h"
#include "mlir/Dialect/Affine/Utils.h"

using namespace mlir;
using namespace mlir::qnt;

using Coverage = Access::Coverage;

BodyBuilder::BodyBuilder(StorageBuilder &outer, Extents loops)
    : outer(outer), inner(outer.getLoc(), outer.getContext()),
      extents(std::move(loops)), symbols(std::make_shared<SetVector<Value>>()) {
  inner.setInsertionPointToStart(&region.emplaceBlock());
}

Position BodyBuilder::getLoops() const {
  return Position(outer.getMultiDimIdentityMap(extents.size()).getResults());
}

AffineExpr BodyBuilder::getSymbol(Value index) {
  // Affine expressions refuse a negative divisor, and don't wrap around.
  if (std::optional<int64_t> known = getConstantIntValue(index);
      known && llvm::isUInt<31>(*known))
    return outer.getAffineConstantExpr(*known);
  symbols->insert(index);
  return outer.getAffineSymbolExpr(llvm::find(*symbols, index) -
                                   symbols->begin());
}

/// Positions aren't negative, but simplifying them may leave a part that is.
static Value divide(ImplicitLocOpBuilder &builder, AffineBinaryOpExpr division,
                    Value a, Value b) {
  bool mayBeNegative = false;
  division.getLHS().walk([&](AffineExpr part) {
    auto constant = dyn_cast<AffineConstantExpr>(part);
    mayBeNegative |=
        isa<AffineSymbolExpr>(part) || (constant && constant.getValue() < 0);
  });
  bool isRemainder = division.getKind() == AffineExprKind::Mod;
  if (!mayBeNegative)
    return isRemainder ? builder.createOrFold<arith::RemUIOp>(a, b)
                       : builder.createOrFold<arith::DivUIOp>(a, b);
  Value quotient = arith::FloorDivSIOp::create(builder, a, b);
  ArithBuilder math(builder, builder.getLoc());
  return isRemainder ? math.sub(a, math.mul(quotient, b)) : quotient;
}

Value BodyBuilder::getValue(AffineExpr index) {
  if (Value known = indices.lookup(index))
    return known;
  auto emit = [&]() -> Value {
    if (auto constant = dyn_cast<AffineConstantExpr>(index))
      return arith::ConstantIndexOp::create(inner, constant.getValue());
    if (auto dim = dyn_cast<AffineDimExpr>(index))
      return StorageIndexOp::create(inner, inner.getIndexType(),
                                    dim.getPosition());
    if (auto symbol = dyn_cast<AffineSymbolExpr>(index))
      return import((*symbols)[symbol.getPosition()]);
    auto binary = cast<AffineBinaryOpExpr>(index);
    Value a = getValue(binary.getLHS()), b = getValue(binary.getRHS());
    switch (index.getKind()) {
    case AffineExprKind::Add:
      return inner.createOrFold<arith::AddIOp>(a, b);
    case AffineExprKind::Mul:
      return inner.createOrFold<arith::MulIOp>(a, b);
    default:
      return divide(inner, binary, a, b);
    }
  };
  Value value = emit();
  return indices[index] = value;
}

Value BodyBuilder::addInput(Value value, Type element, AffineMap map) {
  inputs.push_back(value);
  maps.push_back(map);
  return region.addArgument(element, value.getLoc());
}

Value BodyBuilder::import(Value scalar) {
  if (scalar.getParentRegion() == &region)
    return scalar;
  Value &copy = imported[scalar];
  if (copy)
    return copy;
  if (auto constant = scalar.getDefiningOp<arith::ConstantOp>())
    return copy = inner.clone(*constant)->getResult(0);
  return copy = addInput(toPassed(outer, scalar), scalar.getType(),
                         AffineMap::get(extents.size(), 0, outer.getContext()));
}

Value BodyBuilder::getGiven(unsigned index, Type type) {
  while (givenCount <= index)
    region.insertArgument(givenCount++, type, outer.getLoc());
  return region.getArgument(index);
}

Value BodyBuilder::compare(arith::CmpIPredicate predicate, AffineExpr a,
                           AffineExpr b) {
  Value left = getValue(a);
  return inner.createOrFold<arith::CmpIOp>(predicate, left, getValue(b));
}

Value BodyBuilder::conjoin(Value a, Value b) {
  return a ? inner.createOrFold<arith::AndIOp>(a, b) : b;
}

AffineExpr qnt::linearize(BodyBuilder &body, const Position &position,
                          ValueRange extents) {
  AffineExpr offset = body.outer.getAffineConstantExpr(0);
  for (auto [axis, at] : llvm::enumerate(position))
    offset = (axis == 0 ? offset : offset * body.getSymbol(extents[axis])) + at;
  return offset;
}

Value BodyBuilder::load(Value tensor, const Position &position, Access access) {
  Type element = getElementTypeOrSelf(tensor);
  MLIRContext *context = outer.getContext();
  ArrayRef<int64_t> shape = getLogicalShape(tensor.getType());
  // Whether the kernel can find the element from an indexing map alone.
  bool isRegular = !access.exists;
  Position places = position;
  llvm::SmallBitVector isUsed(extents.size());
  for (auto [place, extent] : llvm::zip_equal(places, shape)) {
    auto dim = dyn_cast<AffineDimExpr>(place);
    if (dim && !isUsed[dim.getPosition()] &&
        (access.spansLoops ||
         getConstantIntValue(extents[dim.getPosition()]) == extent))
      isUsed.set(dim.getPosition());
    else if (extent == 1)
      place = outer.getAffineConstantExpr(0);
    else
      isRegular = false;
  }
  if (isRegular)
    return addInput(tensor, element,
                    AffineMap::get(extents.size(), 0, places, context));

  // This map only tells the kernel which loop walks along the lines.
  Position along;
  for (AffineExpr loop : getLoops())
    if (!places.empty() &&
        places.back().isFunctionOfDim(cast<AffineDimExpr>(loop).getPosition()))
      along = {loop};
  Value input = addInput(tensor, element,
                         AffineMap::get(extents.size(), 0, along, context));
  Value offset = getValue(linearize(*this, places, getExtents(outer, tensor)));
  return StorageReadOp::create(inner, element, input, offset,
                               access.exists
                                   ? access.exists
                                   : arith::ConstantIntOp::create(inner, 1, 1));
}

Value BodyBuilder::read(Value tensor, const Position &position, Access access) {
  if (Value element = defined.lookup(tensor))
    return element;
  if (!canEnter(tensor, access))
    return load(tensor, position, access);
  if (getElementUses(tensor).size() > 1)
    access = access.limitedTo(Coverage::Repeated);
  return TypeSwitch<Operation *, Value>(tensor.getDefiningOp())
      .Case([&](linalg::GenericOp op) {
        return readGeneric(op, position, access);
      })
      .Case([&](ConcatOp op) { return readJoined(op, position, access); })
      .Default([&](Operation *op) { return readMoved(op, position, access); });
}

Value BodyBuilder::readChecked(Value tensor, ValueRange at, bool isLenient) {
  Access access{Coverage::Repeated, /*spansLoops=*/false};
  Position position;
  for (auto [index, size] : llvm::zip(at, getExtents(outer, tensor))) {
    position.push_back(getSymbol(index));
    if (!isLenient)
      StorageCheckOp::create(inner, index, import(size));
    access.exists =
        conjoin(access.exists, compare(arith::CmpIPredicate::ult,
                                       position.back(), getSymbol(size)));
  }
  return read(tensor, position, access);
}

Value BodyBuilder::readOperand(linalg::GenericOp op, OpOperand &operand,
                               const Position &loops, ValueRange loopExtents,
                               Access access) {
  Value tensor = operand.get();
  if (!isa<TensorType>(tensor.getType()))
    return import(tensor);
  AffineMap map = op.getMatchingIndexingMap(&operand);
  StorageBuilder checker(op);
  Position position;
  for (auto [axis, extent, place] :
       llvm::enumerate(getExtents(checker, tensor), map.getResults())) {
    position.push_back(place.replaceDims(loops));
    if (auto dim = dyn_cast<AffineDimExpr>(place))
      requireEqual(checker,
                   checker.describe("extent " + Twine(axis) +
                                    " of an elementwise operand"),
                   extent, loopExtents[dim.getPosition()]);
    else
      access.spansLoops &= isa<AffineConstantExpr>(place);
  }
  if (!staysInside(op, operand)) {
    Values at = llvm::map_to_vector<4>(
        loops, [&](AffineExpr loop) { return getValue(loop); });
    return readChecked(tensor,
                       *affine::expandAffineMap(inner, op.getLoc(), map, at),
                       /*isLenient=*/false);
  }
  for (auto [loop, extent] : llvm::enumerate(loopExtents))
    if (!llvm::is_contained(map.getResults(), outer.getAffineDimExpr(loop)) &&
        !isConstantIntValue(extent, 1))
      access = access.limitedTo(Coverage::Repeated);
  if (!map.isProjectedPermutation() &&
      llvm::any_of(llvm::zip(map.getResults(), op.getShape(&operand)),
                   [](auto axis) { return std::get<1>(axis) != 1; }))
    access = access.limitedTo(Coverage::AtMostOnce);
  return read(tensor, position, access);
}

Values BodyBuilder::compute(linalg::GenericOp op, const Position &loops,
                            ValueRange loopExtents, Access access,
                            ValueRange carried) {
  IRMapping mapping;
  mapping.map(op.getRegionOutputArgs(), carried);
  for (OpOperand &operand : op->getOpOperands())
    if (Value element = op.getMatchingBlockArgument(&operand);
        !element.use_empty() && !mapping.contains(element))
      mapping.map(element,
                  readOperand(op, operand, loops, loopExtents, access));
  auto getOperands = [&](ValueRange operands) {
    return llvm::map_to_vector<4>(operands, [&](Value operand) {
      if (!mapping.contains(operand))
        mapping.map(operand, import(operand));
      return mapping.lookup(operand);
    });
  };
  for (Operation &original : op.getBody()->without_terminator()) {
    inner.setLoc(original.getLoc());
    if (auto extract = dyn_cast<tensor::ExtractOp>(original)) {
      mapping.map(extract.getResult(),
                  readChecked(extract.getTensor(),
                              getOperands(extract.getIndices()),
                              extract->hasAttr(QntDialect::lenientAttrName)));
    } else if (auto index = dyn_cast<linalg::IndexOp>(original)) {
      mapping.map(index.getResult(), getValue(loops[index.getDim()]));
    } else {
      getOperands(original.getOperands());
      inner.clone(original, mapping);
    }
  }
  return getOperands(op.getBody()->getTerminator()->getOperands());
}

Extents qnt::getLoopExtents(StorageBuilder &builder, linalg::GenericOp op) {
  Extents loops(op.getNumLoops());
  for (auto [result, extent] :
       llvm::zip(op.getIndexingMapsArray().back().getResults(),
                 getExtents(builder, op.getOutputs()[0]))) {
    if (auto dim = dyn_cast<AffineDimExpr>(result))
      loops[dim.getPosition()] = extent;
    else
      requireEqual(
          builder,
          builder.describe("an extent of the result that no loop indexes"),
          extent, builder.getIndex(1));
  }
  // The verifier sees to it that each loop is an axis of some operand.
  // Upstream's own search skips the maps that also hold a constant or a sum.
  for (auto [loop, extent] : llvm::enumerate(loops))
    for (OpOperand &operand : op->getOpOperands())
      if (std::optional<unsigned> axis =
              op.getMatchingIndexingMap(&operand).getResultPosition(
                  builder.getAffineDimExpr(loop));
          axis && !extent)
        extent = getExtents(builder, operand.get())[*axis];
  return loops;
}

Position qnt::findLoops(linalg::GenericOp op, const Position &result) {
  Position loops(op.getNumLoops());
  for (auto [place, at] :
       llvm::zip(op.getIndexingMapsArray().back().getResults(), result))
    if (auto dim = dyn_cast<AffineDimExpr>(place))
      loops[dim.getPosition()] = at;
  return loops;
}
