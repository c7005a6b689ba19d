//===- Fusion.cpp - Which `quantize` a GPU's matmul does itself -----------===//

#include "qnt/Dialect/IR/Fusion.h"

#include "qnt/Format/Plans.h"

using namespace mlir;
using namespace mlir::qnt;

static bool isAlwaysVector(KernelAttr kernel) {
  return kernel && kernel.getFamily() == KernelFamily::Vector &&
         !kernel.getThen();
}

bool qnt::quantizesOnGpu(MatmulOpInterface op, KernelAttr kernel) {
  auto quantize = op.getLhs().getDefiningOp<QuantizeOp>();
  return isAlwaysVector(kernel) && quantize && !quantize.getScales() &&
         quantizesInEachBlock(quantize.getType().getScheme(),
                              quantize.getRecipe().calibration,
                              quantize.getType().getShape(),
                              getLogicalShape(op.getResult().getType()).back());
}

bool qnt::quantizesOnGpu(StorageMatmulOp op) {
  return isAlwaysVector(op.getKernelAttr()) && op.getLhs().size() == 1 &&
         quantizesInEachBlock(op.getLhsSchemeAttr().getValue(),
                              op.getRecipe().calibration,
                              getKnownShape(op.getLhsExtents()),
                              getKnownShape(op.getExtents()).back());
}
