//===- WidenReductions.cpp - Reductions of 16-bit floats, in f32 ----------===//

#include "FloatConversions.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_WIDENREDUCTIONSPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// The body's arguments that carry a 16-bit float from step to step.
static SmallVector<BlockArgument> getHalfAccumulators(linalg::LinalgOp op) {
  return llvm::filter_to_vector(
      op.getRegionOutputArgs(),
      [](BlockArgument argument) { return isHalfFloat(argument.getType()); });
}

/// The ops that compute with those accumulators, in the body's order.
static SmallVector<Operation *> getAccumulatingOps(linalg::LinalgOp op) {
  DenseSet<Value> dependent(llvm::from_range, getHalfAccumulators(op));
  SmallVector<Operation *> ops;
  for (Operation &inner : op.getBlock()->without_terminator()) {
    if (llvm::none_of(inner.getOperands(), [&](Value operand) {
          return dependent.contains(operand);
        }))
      continue;
    ops.push_back(&inner);
    dependent.insert_range(inner.getResults());
  }
  return ops;
}

/// A maximum, for one, is the same in any type.
static bool roundsToHalf(Operation *op) {
  return llvm::any_of(op->getResultTypes(), isHalfFloat) &&
         !isa<arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
              arith::MinNumFOp, arith::SelectOp>(op);
}

/// Whether the author asks for certain bits, which widening would change.
static bool dependsOnBits(Operation *op) {
  if (auto truncation = dyn_cast<arith::TruncFOp>(op))
    return truncation.getRoundingmode() ||
           !(isHalfFloat(truncation.getType()) || truncation.getType().isF32());
  return isa<arith::BitcastOp>(op);
}

/// The types of other ops, such as calls, can't be changed in place.
static bool isPlainScalarOp(Operation &op) {
  return llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>) &&
         (isa_and_present<arith::ArithDialect, math::MathDialect,
                          affine::AffineDialect>(op.getDialect()) ||
          isa<linalg::IndexOp, tensor::ExtractOp, tensor::DimOp, cf::AssertOp>(
              op));
}

static bool needsWidening(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics() || op.getNumReductionLoops() == 0)
    return false;
  SmallVector<Operation *> ops = getAccumulatingOps(op);
  return llvm::any_of(ops, roundsToHalf) && llvm::none_of(ops, dependsOnBits) &&
         llvm::all_of(op.getBlock()->without_terminator(), isPlainScalarOp);
}

/// Gives `op` an `f32` for each 16-bit operand. A product that is added isn't
/// rounded first, as it isn't in `qnt.matmul`.
static void widenOperands(Operation *op, OpBuilder &builder) {
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isHalfFloat(operand.get().getType()))
      continue;
    auto product = operand.get().getDefiningOp<arith::MulFOp>();
    if (product && product->getBlock() == op->getBlock() &&
        isa<arith::AddFOp, arith::SubFOp>(op)) {
      builder.setInsertionPoint(op);
      Operation *exact = builder.clone(*product);
      exact->getResult(0).setType(builder.getF32Type());
      widenOperands(exact, builder);
      operand.set(exact->getResult(0));
      continue;
    }
    builder.setInsertionPoint(op);
    operand.set(convertFloats(builder, op->getLoc(), operand.get(),
                              builder.getF32Type()));
  }
}

static void widenBody(linalg::GenericOp op, IRRewriter &rewriter) {
  Type f32 = rewriter.getF32Type();
  SmallVector<Operation *> ops = getAccumulatingOps(op);
  for (BlockArgument accumulator : getHalfAccumulators(op))
    accumulator.setType(f32);
  for (Operation *inner : ops) {
    // Such as a read, at an index that was computed from an accumulator.
    if (llvm::none_of(inner->getOperandTypes(), llvm::IsaPred<FloatType>))
      continue;
    widenOperands(inner, rewriter);
    for (Value result : inner->getResults())
      if (isHalfFloat(result.getType()))
        result.setType(f32);
    if (isa<arith::ExtFOp, arith::TruncFOp>(inner) &&
        inner->getOperand(0).getType() == inner->getResult(0).getType())
      rewriter.replaceOp(inner, inner->getOperand(0));
  }
  widenOperands(op.getBody()->getTerminator(), rewriter);
  for (Operation &inner :
       llvm::make_early_inc_range(llvm::reverse(*op.getBody())))
    if (isOpTriviallyDead(&inner))
      inner.erase();
}

static void widenReduction(linalg::GenericOp op, IRRewriter &rewriter) {
  widenBody(op, rewriter);
  for (auto [initial, result] :
       llvm::zip_equal(op.getDpsInitsMutable(), op.getResults())) {
    Type half = getElementTypeOrSelf(result);
    if (!isHalfFloat(half))
      continue;
    rewriter.setInsertionPoint(op);
    initial.set(convertFloats(rewriter, op.getLoc(), initial.get(),
                              rewriter.getF32Type()));
    result.setType(initial.get().getType());
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(result.getUses()));
    rewriter.setInsertionPointAfter(op);
    Value rounded = convertFloats(rewriter, op.getLoc(), result, half);
    for (OpOperand *use : uses)
      use->set(rounded);
  }
}

namespace {
struct WidenReductionsPass
    : qnt::impl::WidenReductionsPassBase<WidenReductionsPass> {
  void runOnOperation() override {
    SmallVector<linalg::LinalgOp> reductions;
    getOperation()->walk([&](linalg::LinalgOp op) {
      if (needsWidening(op))
        reductions.push_back(op);
    });
    IRRewriter rewriter(&getContext());
    for (linalg::LinalgOp op : reductions) {
      rewriter.setInsertionPoint(op);
      FailureOr<linalg::GenericOp> generic = dyn_cast<linalg::GenericOp>(*op);
      if (!isa<linalg::GenericOp>(*op))
        generic = linalg::generalizeNamedOp(rewriter, op);
      if (succeeded(generic))
        widenReduction(*generic, rewriter);
    }
  }
};
} // namespace
