//===- Rewrite.cpp - Keeping tensors quantized for longer -----------------===//

#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Qnt/Interfaces/Tiles.h"
#include "Dialect/Storage/Elementwise.h"
#include "Experts.h"
#include "Raise.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_REWRITEPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// The quantized tensor behind `floats`, unless dequantizing checks an extent.
static Value getQuantized(Value floats) {
  auto op = floats.getDefiningOp<DequantizeOp>();
  if (!op || op.getSource().getType().getShape() != op.getType().getShape())
    return {};
  return op.getSource();
}

/// Asking for an extent mustn't keep a `dequantize` alive.
static LogicalResult readExtentOfSource(tensor::DimOp op,
                                        PatternRewriter &rewriter) {
  Value source = getQuantized(op.getSource());
  std::optional<int64_t> axis = op.getConstantIndex();
  if (!source || !axis ||
      uint64_t(*axis) >= getLogicalShape(source.getType()).size())
    return failure();
  rewriter.replaceOpWithNewOp<DimOp>(op, op.getType(), source, *axis);
  return success();
}

/// Finds a side of a matmul that needn't be dequantized first. A narrower type
/// than `f32` rounds, which a matmul may do only to weights, and only into the
/// activations' type.
template <typename OpTy>
static LogicalResult absorbDequantize(OpTy op, PatternRewriter &rewriter) {
  Type activations = getElementTypeOrSelf(op.getLhs());
  Type weights = getElementTypeOrSelf(op.getRhs());
  Value lhs = activations.isF32() ? getQuantized(op.getLhs()) : Value();
  Value rhs = weights.isF32() || weights == activations
                  ? getQuantized(op.getRhs())
                  : Value();
  if (!lhs && !rhs)
    return failure();
  rewriter.modifyOpInPlace(op, [&] {
    op.getLhsMutable().set(lhs ? lhs : op.getLhs());
    op.getRhsMutable().set(rhs ? rhs : op.getRhs());
  });
  return success();
}

/// Tiling leaves an aligned slice of each quantized operand. A `quantize` that
/// was fused into the loop then need only make that slice.
static LogicalResult quantizeOnlySlice(SliceOp op, PatternRewriter &rewriter) {
  auto quantize = op.getSource().getDefiningOp<QuantizeOp>();
  if (!op.getAligned() || !quantize || quantize->getBlock() != op->getBlock() ||
      quantize->hasAttr(QntDialect::checkLossAttrName) ||
      getElementUses(quantize).size() != 1 ||
      getSchemeAttr(op.getType()) != quantize.getType().getSchemeAttr())
    return failure();
  LayoutOperands slice = *LayoutOperands::of(op);
  Cutout tile;
  for (auto [offset, size, step] :
       llvm::zip(slice.offsets, slice.sizes, slice.steps))
    tile.push_back({offset, size, step});
  if (!llvm::all_of(slice.steps, isOneInteger))
    return failure();
  // The ops are made aside, since a pattern that fails may change nothing.
  Block aside;
  OpBuilder builder(op.getContext());
  builder.setInsertionPointToStart(&aside);
  Cutter cutter(quantize.getLoc(), builder);
  Value part = cutter.cutQuantize(quantize, tile)->getResult(0);
  if (!cutter.refusal.empty() || part.getType() != op.getType())
    return failure();
  IRMapping mapping;
  for (Operation &made : aside)
    rewriter.clone(made, mapping);
  rewriter.replaceOp(op, mapping.lookup(part));
  return success();
}

/// Gathering may only show once a `dequantize` has sunk into the matmul.
template <typename OpTy>
static LogicalResult route(OpTy op, PatternRewriter &rewriter) {
  return routeMatmul(op, rewriter);
}

namespace {

struct SinkDequantize : RewritePattern {
  explicit SinkDequantize(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    std::optional<LayoutOperands> operands = LayoutOperands::of(op);
    if (!operands)
      return failure();
    bool takesPart = isa<SliceOp, SelectOp, GatherOp>(op);
    for (Value &source : operands->sources) {
      if (!takesPart && !llvm::all_equal(source.getUsers()))
        return rewriter.notifyMatchFailure(op, "it would all be decoded twice");
      source = getQuantized(source);
      if (!source)
        return failure();
    }
    // Plain tensors have no blocks, so nothing was promised about these.
    operands->isAligned = false;
    std::optional<Type> type = expectedToOptional(operands->inferType());
    if (!type || errorToBool(operands->check(*type)))
      return rewriter.notifyMatchFailure(op, "no one scheme holds the sources");
    rewriter.replaceOpWithNewOp<DequantizeOp>(
        op, op->getResult(0).getType(),
        operands->create(rewriter, op->getLoc(), *type));
    return success();
  }
};

struct RewritePass : qnt::impl::RewritePassBase<RewritePass> {
  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet all(context);
    populateTensorRaisingPatterns(all, /*everything=*/false);
    populateLinalgRaisingPatterns(all, /*everything=*/false);
    all.add<SinkDequantize>(context);
    all.add(route<MatmulOp>).add(route<TernaryMatmulOp>);
    all.add(readExtentOfSource).add(quantizeOnlySlice);
    // Before the op becomes ternary, which is less free with NaNs.
    all.add(absorbDequantize<MatmulOp>, /*benefit=*/2)
        .add(absorbDequantize<RoutedMatmulOp>);
    for (RegisteredOperationName name :
         context->getRegisteredOperationsByDialect(
             QntDialect::getDialectNamespace()))
      name.getCanonicalizationPatterns(all, context);
    patterns = std::move(all);
    return success();
  }

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    routeMatmuls(getOperation(), rewriter);
    // Stopping early would leave the IR valid.
    (void)applyPatternsGreedily(getOperation(), patterns);
    DominanceInfo dominance(getOperation());
    eliminateCommonSubExpressions(rewriter, dominance, getOperation());
  }

  FrozenRewritePatternSet patterns;
};

} // namespace
