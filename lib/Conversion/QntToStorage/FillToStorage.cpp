//===- FillToStorage.cpp - Lowering fill, and the views it writes ---------===//

#include "Dialect/Host/Scalars.h"
#include "Lowerings.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// Elements of a row-major buffer.
struct View {
  Value buffer, offset;
  Extents extents, strides;
};
} // namespace

static View resolve(StorageBuilder &builder, Value memref) {
  if (auto cast = memref.getDefiningOp<memref::CastOp>())
    return resolve(builder, cast.getSource());
  if (auto cast = memref.getDefiningOp<memref::ReinterpretCastOp>())
    return {resolve(builder, cast.getSource()).buffer,
            builder.getValues(cast.getMixedOffsets())[0],
            builder.getValues(cast.getMixedSizes()),
            builder.getValues(cast.getMixedStrides())};

  ArithBuilder arith(builder, builder.getLoc());
  auto subview = memref.getDefiningOp<memref::SubViewOp>();
  if (!subview) {
    View view{memref, builder.getIndex(0), getExtents(builder, memref), {}};
    Value stride = builder.getIndex(1);
    for (Value extent : llvm::reverse(view.extents)) {
      view.strides.insert(view.strides.begin(), stride);
      stride = arith.mul(stride, extent);
    }
    return view;
  }
  View source = resolve(builder, subview.getSource());
  View view{source.buffer, source.offset, {}, {}};
  for (auto [axis, offset, size, step, stride] : llvm::enumerate(
           builder.getValues(subview.getMixedOffsets()),
           builder.getValues(subview.getMixedSizes()),
           builder.getValues(subview.getMixedStrides()), source.strides)) {
    view.offset = arith.add(view.offset, arith.mul(offset, stride));
    if (subview.getDroppedDims()[axis])
      continue;
    view.extents.push_back(size);
    view.strides.push_back(arith.mul(step, stride));
  }
  return view;
}

void qnt::checkSubview(memref::SubViewOp op) {
  StorageBuilder builder(op);
  for (auto [axis, offset, size, step, extent] :
       llvm::enumerate(builder.getValues(op.getMixedOffsets()),
                       builder.getValues(op.getMixedSizes()),
                       builder.getValues(op.getMixedStrides()),
                       resolve(builder, op.getSource()).extents))
    requireWithin(builder, builder.describe("axis " + Twine(axis)), offset,
                  size, step, extent);
}

void qnt::checkBufferCast(memref::CastOp op) {
  StorageBuilder builder(op);
  builder.refine(resolve(builder, op.getSource()).extents,
                 getLogicalShape(op.getType()), "the source");
}

void qnt::lowerFill(FillOp op) {
  StorageBuilder builder(op);
  Type valueType = op.getValue().getType();
  Value bits = toPassed(builder, op.getValue());
  auto configure = [&](StorageFillOp fill) { fill.setValueType(valueType); };
  if (op.getTarget()) {
    View view = resolve(builder, op.getTarget());
    // A memref that no view explains is a host's, and keeps its own layout.
    if (view.buffer == op.getTarget())
      view = {view.buffer, {}, view.extents, {}};
    builder.emit<StorageFillOp>({bits, ifPresent(view.offset), view.strides},
                                view.buffer, view.extents, configure);
    return op.erase();
  }

  Type type = op.getResult().getType();
  Extents extents = builder.checkSizes(op.getSizes());
  auto quantized = dyn_cast<QuantizedTensorType>(type);
  Values outputs = builder.allocateParts(type, extents);
  if (!quantized)
    return builder.replace(builder.emit<StorageFillOp>({bits, {}, {}}, outputs,
                                                       extents, configure),
                           extents);
  builder.replace(builder.emit<StorageFillQuantizedOp>(
                      {bits}, outputs, extents,
                      [&](StorageFillQuantizedOp fill) {
                        fill.setValueType(valueType);
                        fill.setExpressedType(quantized.getExpressedType());
                        fill.setSchemeAttr(quantized.getSchemeAttr());
                        fill.setRecipe(op.getRecipe());
                      }),
                  extents);
}
