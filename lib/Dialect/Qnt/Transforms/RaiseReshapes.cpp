//===- RaiseReshapes.cpp - tensor.reshape as qnt.reshape ------------------===//

#include "Dialect/Qnt/IR/Layout.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_RAISERESHAPESPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// One extent in a shape operand. Upstream folds a read of the other ops that
/// front ends build shapes with, but not of a `tensor.concat`.
static Value readShapeOperand(ImplicitLocOpBuilder &builder, Value shape,
                              int64_t axis) {
  if (auto concat = shape.getDefiningOp<tensor::ConcatOp>()) {
    int64_t within = axis;
    for (Value part : concat.getInputs()) {
      int64_t length = getLogicalShape(part.getType())[0];
      if (length == dynamicExtent)
        break;
      if (within < length)
        return readShapeOperand(builder, part, within);
      within -= length;
    }
  }
  Value at = arith::ConstantIndexOp::create(builder, axis);
  return getValueOrCreateCastToIndexLike(
      builder, builder.getLoc(), builder.getIndexType(),
      builder.createOrFold<tensor::ExtractOp>(shape, at));
}

static void raiseReshape(tensor::ReshapeOp op) {
  auto type = dyn_cast<RankedTensorType>(op.getType());
  if (!type || !isPassable(type) || !isPassable(op.getSource().getType()))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  SmallVector<OpFoldResult> sizes;
  for (auto [axis, extent] : llvm::enumerate(type.getShape())) {
    Value given = readShapeOperand(builder, op.getShape(), axis);
    if (extent == dynamicExtent) {
      sizes.push_back(given);
      continue;
    }
    sizes.push_back(builder.getIndexAttr(extent));
    Value agrees = builder.createOrFold<arith::CmpIOp>(
        arith::CmpIPredicate::eq, given,
        arith::ConstantIndexOp::create(builder, extent));
    if (!matchPattern(agrees, m_One()))
      cf::AssertOp::create(
          builder, agrees,
          llvm::formatv(
              "extent {0} of a tensor.reshape must be {1}, as in its type",
              axis, extent)
              .str());
  }
  LayoutOperands reshape(MoveKind::Reshape, op.getSource(), {}, {}, sizes);
  if (errorToBool(reshape.check(type)))
    return;
  IRRewriter(op).replaceOp(op, reshape.create(builder, op.getLoc(), type));
}

namespace {
struct RaiseReshapesPass : qnt::impl::RaiseReshapesPassBase<RaiseReshapesPass> {
  void runOnOperation() override { getOperation()->walk(raiseReshape); }
};
} // namespace
