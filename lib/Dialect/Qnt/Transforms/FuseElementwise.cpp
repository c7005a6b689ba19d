//===- FuseElementwise.cpp - Chains of generics as one --------------------===//

#include "Generalize.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_FUSEELEMENTWISEPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// Fusing copies the source's body, so the source must die of it.
static bool leavesNothingBehind(OpOperand *use) {
  Operation *source = use->get().getDefiningOp();
  return source && source->hasOneUse() && isMemoryEffectFree(source);
}

/// A source that reads its `outs` keeps its result, and a kernel writes all its
/// results in one order.
static bool staysComputable(OpOperand *use) {
  auto source = use->get().getDefiningOp<linalg::GenericOp>();
  auto user = dyn_cast<linalg::GenericOp>(use->getOwner());
  return !source || !user ||
         linalg::getPreservedProducerResults(source, user, use).empty() ||
         user.getMatchingIndexingMap(use) == user.getIndexingMapsArray().back();
}

int64_t qnt::estimateSize(Operation *op) {
  constexpr int64_t opsPerFunction = 16;
  int64_t size = 0;
  op->walk([&](Operation *inner) {
    size += isa_and_present<math::MathDialect>(inner->getDialect())
                ? opsPerFunction
                : 1;
  });
  return size;
}

static bool staysSmall(OpOperand *use) {
  Operation *source = use->get().getDefiningOp(), *user = use->getOwner();
  return !isa<linalg::GenericOp>(source) || !isa<linalg::GenericOp>(user) ||
         estimateSize(source) + estimateSize(user) <= largestBody;
}

static bool mayFuse(OpOperand *use) {
  return leavesNothingBehind(use) && staysComputable(use) && staysSmall(use);
}

template <typename... Ops>
static void addCanonicalizations(RewritePatternSet &patterns) {
  (Ops::getCanonicalizationPatterns(patterns, patterns.getContext()), ...);
}

namespace {
struct FuseElementwisePass
    : qnt::impl::FuseElementwisePassBase<FuseElementwisePass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    for (auto populate : {linalg::populateElementwiseOpsFusionPatterns,
                          linalg::populateFoldReshapeOpsByExpansionPatterns,
                          linalg::populateConstantFoldLinalgOperations})
      populate(patterns, mayFuse);
    tensor::populateBubbleUpExpandShapePatterns(patterns);
    addCanonicalizations<affine::AffineApplyOp, linalg::GenericOp,
                         tensor::ExpandShapeOp, tensor::CollapseShapeOp>(
        patterns);
    getContext()
        .getLoadedDialect<linalg::LinalgDialect>()
        ->getCanonicalizationPatterns(patterns);
    // Stopping early would leave the IR valid.
    (void)applyPatternsGreedily(getOperation(), std::move(patterns),
                                GreedyRewriteConfig().setUseTopDownTraversal());
  }
};
} // namespace
