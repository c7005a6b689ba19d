//===- Tiles.cpp - Parts of plain and quantized tensors -------------------===//

#include "Tiles.h"

#include "Dialect/Host/Extents.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

static int64_t findDivisor(OpFoldResult number);

static int64_t findDivisor(AffineExpr expr, affine::AffineApplyOp op) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return std::abs(constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return findDivisor(op.getDimOperands()[dim.getPosition()]);
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return findDivisor(op.getSymbolOperands()[symbol.getPosition()]);
  auto both = cast<AffineBinaryOpExpr>(expr);
  int64_t a = findDivisor(both.getLHS(), op),
          b = findDivisor(both.getRHS(), op);
  return expr.getKind() == AffineExprKind::Add   ? std::gcd(a, b)
         : expr.getKind() == AffineExprKind::Mul ? a * b
                                                 : 1;
}

/// What an offset is sure to be a multiple of. It is 0 for 0.
static int64_t findDivisor(OpFoldResult number) {
  if (std::optional<int64_t> known = getConstantIntValue(number))
    return std::abs(*known);
  auto value = cast<Value>(number);
  if (auto op = value.getDefiningOp<affine::AffineApplyOp>())
    return findDivisor(op.getMap().getResult(0), op);
  auto loop =
      dyn_cast<LoopLikeOpInterface>(value.getParentBlock()->getParentOp());
  if (!loop)
    return 1;
  auto counters = loop.getLoopInductionVars();
  auto starts = loop.getLoopLowerBounds(), steps = loop.getLoopSteps();
  if (counters && starts && steps)
    for (auto [counter, start, step] : llvm::zip(*counters, *starts, *steps))
      if (counter == value)
        return std::gcd(findDivisor(start), findDivisor(step));
  return 1;
}

Cutout Cutter::getWhole(Value tensor) {
  Cutout tile;
  for (Value extent : getExtents(*this, tensor))
    tile.push_back(
        {getIndexAttr(0), getAsOpFoldResult(extent), getIndexAttr(1)});
  return tile;
}

bool Cutter::isWhole(const Range &range, int64_t extent) {
  std::optional<int64_t> size = getConstantIntValue(range.size);
  return isZeroInteger(range.offset) &&
         (size ? extent == *size
               : !cast<Value>(range.size).getDefiningOp<affine::AffineMinOp>());
}

bool Cutter::isAligned(const Range &range, int64_t extent, int64_t unit) {
  if (isWhole(range, extent))
    return true;
  // A loop's last tile is what is left, and the others are a step long.
  std::optional<int64_t> size = getConstantIntValue(range.size),
                         offset = getConstantIntValue(range.offset);
  return unit != wholeAxis && findDivisor(range.offset) % unit == 0 &&
         (!size || *size % unit == 0 || (offset && *offset + *size == extent));
}

void Cutter::refuse(const Twine &reason) {
  if (refusal.empty())
    refusal = reason.str();
}

void Cutter::requireAligned(const Range &range, int64_t extent, int64_t unit,
                            const Twine &axis, StringRef units) {
  if (isAligned(range, extent, unit))
    return;
  if (unit == wholeAxis)
    return refuse("can't be cut along " + axis +
                  ", which one scale spans; use a tile size of 0 there");
  int64_t size =
      getConstantIntValue(range.size).value_or(findDivisor(range.offset));
  refuse(llvm::formatv("has {0} of {1} along {2}, which these tiles may cut; "
                       "the nearest size that would do is {3}",
                       units, unit, axis.str(),
                       std::max((size + unit / 2) / unit, int64_t(1)) * unit));
}

Value Cutter::cut(Value tensor, const Cutout &tile) {
  ArrayRef<int64_t> shape = getLogicalShape(tensor.getType());
  if (llvm::all_of_zip(tile, shape, isWhole))
    return tensor;
  auto [offsets, sizes, steps] = getOffsetsSizesAndStrides(tile);
  SchemeAttr scheme = getSchemeAttr(tensor.getType());
  if (!scheme)
    return slices
        .emplace_back(tensor::ExtractSliceOp::create(*this, tensor, offsets,
                                                     sizes, steps))
        ->getResult(0);
  for (auto [axis, range, extent, block] : llvm::enumerate(
           tile, shape, scheme.getValue().getBlockExtents(shape.size())))
    if (block != wholeAxis)
      requireAligned(range, extent, block, "axis " + Twine(axis));
  LayoutOperands slice(MoveKind::Slice, tensor, {}, {}, sizes, offsets, steps);
  slice.isAligned = true;
  if (Error error = slice.inferType().takeError()) {
    refuse(toString(std::move(error)));
    return tensor;
  }
  return slice.create(*this, getLoc());
}

Cutout Cutter::broadcast(Value tensor, ArrayRef<Range> tile) {
  Cutout own = getWhole(tensor);
  for (auto [range, wanted] : llvm::zip(own, tile.take_back(own.size()))) {
    if (isa<Attribute>(range.size)) {
      range = isOneInteger(range.size) ? range : wanted;
      continue;
    }
    Value isOne = arith::CmpIOp::create(
        *this, arith::CmpIPredicate::eq, cast<Value>(range.size),
        arith::ConstantIndexOp::create(*this, 1));
    auto choose = [&](OpFoldResult ifOne, OpFoldResult otherwise) {
      Value first = getValueOrCreateConstantIndexOp(*this, getLoc(), ifOne);
      return getAsOpFoldResult(createOrFold<arith::SelectOp>(
          isOne, first,
          getValueOrCreateConstantIndexOp(*this, getLoc(), otherwise)));
    };
    if (!isWhole(wanted, dynamicExtent))
      range = {choose(range.offset, wanted.offset),
               choose(range.size, wanted.size), range.stride};
  }
  return own;
}

Cutout Cutter::findInPlane(const StoragePart &part, const Cutout &tile) {
  auto [offsets, sizes, steps] = getOffsetsSizesAndStrides(tile);
  auto count = [&](ArrayRef<OpFoldResult> logical) {
    return getAsOpFoldResult(
        getExtents(*this, part,
                   getValueOrCreateConstantIndexOp(*this, getLoc(), logical)));
  };
  SmallVector<OpFoldResult> starts = count(offsets);
  Cutout result;
  for (auto [extent, start, size] :
       llvm::zip(part.extents, starts, count(sizes)))
    result.push_back(
        {extent.axis && extent.divisor != wholeAxis ? start : getIndexAttr(0),
         size, getIndexAttr(1)});
  return result;
}

Operation *Cutter::cloneFor(Operation *op, IRMapping &operands,
                            const Cutout &tile) {
  Shape shape = llvm::map_to_vector<4>(tile, [](const Range &range) {
    return getConstantIntValue(range.size).value_or(dynamicExtent);
  });
  Operation *copy = clone(*op, operands);
  // A plan is for the whole op's extents.
  copy->removeAttr(QntDialect::planAttrName);
  Value result = copy->getResult(0);
  if (auto type = dyn_cast<QuantizedTensorType>(result.getType()))
    result.setType(QuantizedTensorType::get(shape, type.getExpressedType(),
                                            type.getScheme()));
  else
    result.setType(cast<ShapedType>(result.getType()).clone(shape));
  return copy;
}

Operation *Cutter::cutQuantize(QuantizeOp op, const Cutout &tile) {
  const Scheme &scheme = op.getType().getScheme();
  ArrayRef<int64_t> shape = op.getType().getShape();
  IRMapping operands;
  for (auto [plane, part] :
       llvm::zip(getPlanes(scheme), op.getType().getStorageParts())) {
    if (plane == Plane::Codes)
      continue;
    Value given = plane == Plane::Scales  ? op.getScales()
                  : plane == Plane::Zeros ? op.getZeros()
                                          : op.getGlobal();
    Shape units(shape.size(), given ? 1 : wholeAxis);
    for (const StorageExtent &extent : part.extents)
      if (extent.axis && extent.divisor != wholeAxis)
        units[*extent.axis] = given ? extent.getGrain() : extent.divisor;
    for (auto [axis, range, extent, unit] : llvm::enumerate(tile, shape, units))
      requireAligned(range, extent, unit, "axis " + Twine(axis));
    if (given)
      operands.map(given, cut(given, findInPlane(part, tile)));
  }
  if (Value importance = op.getImportance())
    operands.map(importance, cut(importance, broadcast(importance, tile)));
  operands.map(op.getSource(), cut(op.getSource(), tile));
  return cloneFor(op, operands, tile);
}
