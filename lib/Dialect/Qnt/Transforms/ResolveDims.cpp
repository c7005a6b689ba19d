//===- ResolveDims.cpp - Extents of results, from those of operands -------===//

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_RESOLVEDIMSPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;

namespace {
class Resolver : OpBuilder::Listener {
public:
  /// Gives what took the place of `dim`, or else `dim`.
  Value resolve(tensor::DimOp dim);
  /// The same, since a `quantize` with a second use isn't fused.
  Value resolve(qnt::DimOp dim);

private:
  /// Null if the op can't tell.
  Value reify(OpResult result, int64_t axis);

  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    if (isa<tensor::DimOp, qnt::DimOp>(op))
      created.push_back(op);
  }

  SmallVector<Operation *> created;
  DenseMap<std::pair<Value, int64_t>, Value> known;
};
} // namespace

Value Resolver::reify(OpResult result, int64_t axis) {
  Operation *op = result.getOwner();
  OpBuilder builder(op, this);
  FailureOr<OpFoldResult> reified =
      reifyDimOfResult(builder, op, int(result.getResultNumber()), int(axis));
  Value extent =
      succeeded(reified) && *reified
          ? getValueOrCreateConstantIndexOp(builder, op->getLoc(), *reified)
          : Value();
  for (Operation *dim : std::exchange(created, {})) {
    bool isExtent = dim->getResult(0) == extent;
    auto plain = dyn_cast<tensor::DimOp>(dim);
    Value resolved = plain ? resolve(plain) : resolve(cast<qnt::DimOp>(dim));
    extent = isExtent ? resolved : extent;
  }
  return extent;
}

Value Resolver::resolve(tensor::DimOp dim) {
  auto result = dyn_cast<OpResult>(dim.getSource());
  auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
  std::optional<int64_t> axis = dim.getConstantIndex();
  if (!result || !type || !axis || *axis < 0 || *axis >= type.getRank())
    return dim;
  auto [found, isNew] = known.try_emplace({result, *axis});
  Value extent = isNew ? reify(result, *axis) : found->second;
  known[{result, *axis}] = extent;
  if (!extent)
    return dim;
  IRRewriter(dim).replaceOp(dim, extent);
  return extent;
}

Value Resolver::resolve(qnt::DimOp dim) {
  auto quantize = dim.getSource().getDefiningOp<qnt::QuantizeOp>();
  if (!quantize ||
      quantize.getType().getShape()[dim.getAxis()] != qnt::dynamicExtent)
    return dim;
  IRRewriter rewriter(dim);
  return resolve(rewriter.replaceOpWithNewOp<tensor::DimOp>(
      dim, quantize.getSource(), dim.getAxis()));
}

namespace {
struct ResolveDimsPass : qnt::impl::ResolveDimsPassBase<ResolveDimsPass> {
  void runOnOperation() override {
    Resolver resolver;
    getOperation()->walk([&](tensor::DimOp dim) { resolver.resolve(dim); });
  }
};
} // namespace
