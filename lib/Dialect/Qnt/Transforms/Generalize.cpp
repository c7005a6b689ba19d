//===- Generalize.cpp - Upstream's ops as linalg.generic ------------------===//

#include "Generalize.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_GENERALIZEPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {
struct GeneralizePass : qnt::impl::GeneralizePassBase<GeneralizePass> {
  using Base::Base;

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateTensorToGenericPatterns(patterns, keepInserts);
    populateDecompositionPatterns(patterns);
    populateImpliedAssertionPatterns(patterns);
    populateScalarSinkingPatterns(patterns);
    linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
    // Nothing is folded, since the interpreter runs this pass too. Stopping
    // early would leave the IR valid.
    (void)applyPatternsGreedily(getOperation(), std::move(patterns),
                                GreedyRewriteConfig().enableFolding(false));
    hoistWeightsOutOfRegions(getOperation());
  }
};
} // namespace
