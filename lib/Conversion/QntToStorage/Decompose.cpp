//===- Decompose.cpp - Ops that kernels take in other terms ---------------===//
//
// Only quantizing and the matmuls on panels know super-blocks. Other ops get
// `f32` block scales, or move each plane as a plain tensor.
//
//===----------------------------------------------------------------------===//

#include "Lowerings.h"

using namespace mlir;
using namespace mlir::qnt;

static void flattenOperands(Operation *op) {
  OpBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands())
    if (auto type = dyn_cast<QuantizedTensorType>(operand.get().getType());
        type && type.getScheme().hasSuperBlocks() && !type.getLayoutAttr())
      operand.set(
          FlattenScalesOp::create(builder, op->getLoc(), operand.get()));
}

static void fillThenQuantize(FillOp op, QuantizedTensorType type) {
  StorageBuilder builder(op);
  auto floats = cast<FillOp>(builder.clone(*op));
  floats.removeCalibrationAttr();
  floats.removeRoundingAttr();
  floats.removeScaleRoundingAttr();
  floats->getResult(0).setType(
      RankedTensorType::get(type.getShape(), type.getExpressedType()));
  auto quantize = QuantizeOp::create(builder, type, floats.getResult());
  quantize.setRecipe(op.getRecipe());
  builder.replace(quantize.getResult());
}

static void movePlanes(Operation *op, const LayoutOperands &whole,
                       QuantizedTensorType type) {
  StorageBuilder builder(op);
  Extents extents = checkLayoutOp(op);
  SmallVector<Values> sources;
  for (Value source : whole.sources)
    sources.push_back(builder.getParts(source));
  Values planes;
  for (auto [index, planeType] : llvm::enumerate(type.getStorageTypes())) {
    LayoutOperands own = whole;
    own.isAligned = false;
    for (auto [source, parts] : llvm::zip(own.sources, sources))
      source = parts[index];
    Shape shape(type.getShape());
    shape.back() = getLogicalShape(own.sources[0].getType()).back();
    if (!own.sizes.empty() && isa<Attribute>(own.sizes.back()))
      own.sizes.back() = builder.getIndexAttr(shape.back());
    else if (!own.sizes.empty())
      own.sizes.back() = builder.getIndex(shape.back());
    if (type.getShape().back() == dynamicExtent)
      shape.back() = dynamicExtent;
    planes.push_back(own.create(builder, op->getLoc(),
                                cast<ShapedType>(planeType).clone(shape)));
  }
  Value result = builder.join(type, planes, extents);
  // Packing clears the bits that hold no code.
  const Scheme &scheme = type.getScheme();
  int64_t perUnit = scheme.getValuesPerUnit();
  if (getLogicalShape(whole.sources[0].getType()).back() % perUnit != 0 ||
      (scheme.store == StoreKind::PackedU32 && 32 % perUnit != 0))
    result = PackOp::create(builder, type, result);
  builder.replace(result);
}

void qnt::decomposeForStorage(Operation *op) {
  auto type = op->getNumResults() == 1
                  ? dyn_cast<QuantizedTensorType>(op->getResult(0).getType())
                  : nullptr;
  if (auto fill = dyn_cast<FillOp>(op);
      fill && type &&
      (type.getScheme().hasSuperBlocks() ||
       fill.getRecipe().calibration == Calibration::Search))
    return fillThenQuantize(fill, type);
  std::optional<LayoutOperands> layout = LayoutOperands::of(op);
  if (layout && type &&
      movesPlanes(cantFail(layout->getMovement(type)), layout->getSchemes(),
                  type.getScheme()))
    return movePlanes(op, *layout, type);
  if (layout ||
      isa<DequantizeOp, ArgmaxOp, ArgminOp, AttentionOp, MatmulOpInterface>(op))
    flattenOperands(op);
}
