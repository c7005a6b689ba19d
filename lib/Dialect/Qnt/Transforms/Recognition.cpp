//===- Recognition.cpp - The steps up to recognizing attention ------------===//

#include "Recognition.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Transforms/Passes.h"
#include "qnt/Dialect/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qnt;

void qnt::addGenerics(OpPassManager &pm) {
  pm.addPass(createLinalgGeneralizeNamedOpsPass());
  pm.addPass(createResolveDimsPass());
  pm.addPass(createGeneralizePass({/*keepInserts=*/true}));
  pm.addPass(createLowerAffinePass());
  pm.addPass(createCanonicalizePass());
  pm.addPass(createCSEPass());
}

void qnt::buildRecognitionPipeline(OpPassManager &pm, bool report) {
  pm.addPass(createRaiseQuantizedPass({report}));
  pm.addPass(createGeneralizePass({/*keepInserts=*/true}));
  pm.addPass(createRaisePass());
  pm.addPass(createRewritePass());
  // Matmuls are raised by now, and accumulate in `f32` as they are.
  pm.addPass(createWidenReductionsPass());
  pm.addPass(createConvertElementwiseToLinalgPass());
  addGenerics(pm);
  pm.addPass(createRaiseAttentionPass({report}));
  // The ops that were replaced go once nothing asks for their extents.
  addGenerics(pm);
}
