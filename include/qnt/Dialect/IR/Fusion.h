//===- Fusion.h - Which `quantize` a GPU's matmul does itself -------------===//

#ifndef QNT_DIALECT_IR_FUSION_H
#define QNT_DIALECT_IR_FUSION_H

#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// Whether the kernel, which may be null, takes over the `quantize` that makes
/// the left side.
bool quantizesOnGpu(MatmulOpInterface op, KernelAttr kernel);

} // namespace mlir::qnt

#endif // QNT_DIALECT_IR_FUSION_H
