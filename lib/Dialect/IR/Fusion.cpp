//===- Fusion.cpp - Which `quantize` a GPU's matmul does itself -----------===//

#include "qnt/Dialect/IR/Fusion.h"

#include "qnt/Format/Plans.h"

using namespace mlir;
using namespace mlir::qnt;

bool qnt::quantizesOnGpu(MatmulOpInterface op, KernelAttr kernel) {
  auto quantize = op.getLhs().getDefiningOp<QuantizeOp>();
  return kernel && kernel.getFamily() == KernelFamily::Vector &&
         !kernel.getThen() && quantize && !quantize.getScales() &&
         quantizesInEachBlock(quantize.getType().getScheme(),
                              quantize.getCalibration(),
                              quantize.getType().getShape(),
                              getLogicalShape(op.getResult().getType()).back());
}
