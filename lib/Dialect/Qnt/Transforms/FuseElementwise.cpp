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

/// The loop over a few whole tensors that the op adds up in `f32`, as after a
/// layer of experts.
static std::optional<unsigned> findShortSum(linalg::GenericOp op) {
  constexpr int64_t mostTerms = 16, shortestLine = 16;
  SmallVector<unsigned> loops;
  op.getReductionDims(loops);
  if (loops.size() != 1 || !op.hasPureTensorSemantics() ||
      op.getNumResults() != 1 || op.hasIndexSemantics() ||
      !getElementTypeOrSelf(op.getResult(0)).isF32() || !isMemoryEffectFree(op))
    return std::nullopt;
  int64_t terms = op.getStaticLoopRanges()[loops[0]];
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  bool hasTerms = llvm::any_of(op.getDpsInputOperands(), [&](OpOperand *input) {
    AffineMap map = op.getMatchingIndexingMap(input);
    return map.isPermutation() && maps.back().getNumResults() > 0 &&
           map.getResults().back() == maps.back().getResults().back() &&
           op.getShape(input).back() >= shortestLine;
  });
  bool suits = hasTerms && terms > 0 && terms <= mostTerms &&
               terms * estimateSize(op) <= largestBody &&
               maps.back().getNumResults() + 1 == op.getNumLoops() &&
               llvm::all_of(maps, [](AffineMap map) {
                 return map.isProjectedPermutation(/*allowZeroInResults=*/true);
               });
  return suits ? std::optional(loops[0]) : std::nullopt;
}

/// Gives each term operands of its own. The sum is then elementwise, and fuses
/// with its start, its rounding and a residual.
static void unroll(linalg::GenericOp op, unsigned loop) {
  IRRewriter rewriter(op);
  int64_t terms = op.getStaticLoopRanges()[loop];
  unsigned loops = op.getNumLoops() - 1;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  auto add = [&](OpOperand *operand, int64_t term) {
    SmallVector<AffineExpr> places(loops);
    bindDimsList(op.getContext(), MutableArrayRef(places));
    places.insert(places.begin() + loop, rewriter.getAffineConstantExpr(term));
    inputs.push_back(operand->get());
    maps.push_back(op.getMatchingIndexingMap(operand).replaceDimsAndSymbols(
        places, {}, loops, 0));
  };
  add(op.getDpsInitOperand(0), 0);
  for (int64_t term : llvm::seq(terms))
    for (OpOperand *input : op.getDpsInputOperands())
      add(input, term);
  maps.push_back(maps.front());
  Value empty = tensor::EmptyOp::create(
      rewriter, op.getLoc(),
      tensor::getMixedSizes(rewriter, op.getLoc(), op.getOutputs()[0]),
      rewriter.getF32Type());
  auto addTerms = [&](OpBuilder &body, Location loc, ValueRange elements) {
    Value sum = elements.front();
    size_t each = op.getNumDpsInputs();
    for (int64_t term : llvm::seq(terms)) {
      IRMapping mapping;
      mapping.map(op.getRegionInputArgs(),
                  elements.slice(1 + term * each, each));
      mapping.map(op.getRegionOutputArgs()[0], sum);
      for (Operation &inner : op.getBody()->without_terminator())
        body.clone(inner, mapping);
      sum =
          mapping.lookupOrDefault(op.getBody()->getTerminator()->getOperand(0));
    }
    linalg::YieldOp::create(body, loc, sum);
  };
  auto unrolled = linalg::GenericOp::create(
      rewriter, op.getLoc(), empty.getType(), inputs, empty, maps,
      SmallVector(loops, utils::IteratorType::parallel), addTerms);
  rewriter.replaceOp(
      op, rewriter.createOrFold<tensor::CastOp>(op.getLoc(), op.getType(0),
                                                unrolled.getResult(0)));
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
    FrozenRewritePatternSet frozen(std::move(patterns));
    // Stopping early would leave the IR valid.
    auto fuse = [&] {
      (void)applyPatternsGreedily(
          getOperation(), frozen,
          GreedyRewriteConfig().setUseTopDownTraversal());
    };
    fuse();
    bool hasUnrolled = false;
    getOperation()->walk([&](linalg::GenericOp op) {
      if (std::optional<unsigned> loop = findShortSum(op)) {
        unroll(op, *loop);
        hasUnrolled = true;
      }
    });
    if (hasUnrolled)
      fuse();
  }
};
} // namespace
