//===- Canonicalize.cpp - Upstream's canonical forms that are exact -------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_CANONICALIZEPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// These skip a conversion that rounds or wraps.
static bool changesValues(const std::unique_ptr<RewritePattern> &pattern) {
  return llvm::is_contained({"TruncFSIToFPToSIToFP", "TruncFUIToFPToUIToFP",
                             "IndexCastOfIndexCast",
                             "IndexCastUIOfIndexCastUI"},
                            pattern->getDebugName().rsplit("::").second);
}

/// The cases of the last two in which the middle type holds every value.
template <typename CastOp>
static LogicalResult cancelIndexCasts(CastOp op, PatternRewriter &rewriter) {
  auto inner = op.getIn().template getDefiningOp<CastOp>();
  auto getWidth = [](Value value) {
    Type type = getElementTypeOrSelf(value);
    return type.isIndex() ? IndexType::kInternalStorageBitWidth
                          : type.getIntOrFloatBitWidth();
  };
  if (!inner || inner.getIn().getType() != op.getType() ||
      getWidth(op.getIn()) < getWidth(op.getOut()))
    return failure();
  rewriter.replaceOp(op, inner.getIn());
  return success();
}

namespace {
struct CanonicalizePass : qnt::impl::CanonicalizePassBase<CanonicalizePass> {
  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet all(context);
    for (Dialect *dialect : context->getLoadedDialects())
      dialect->getCanonicalizationPatterns(all);
    for (RegisteredOperationName name : context->getRegisteredOperations())
      name.getCanonicalizationPatterns(all, context);
    llvm::erase_if(all.getNativePatterns(), changesValues);
    all.add(cancelIndexCasts<arith::IndexCastOp>)
        .add(cancelIndexCasts<arith::IndexCastUIOp>);
    patterns = std::move(all);
    return success();
  }

  void runOnOperation() override {
    // As in `--canonicalize`, stopping early leaves the IR valid.
    (void)applyPatternsGreedily(
        getOperation(), patterns,
        GreedyRewriteConfig()
            .setUseTopDownTraversal()
            .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Normal));
  }

  FrozenRewritePatternSet patterns;
};
} // namespace
