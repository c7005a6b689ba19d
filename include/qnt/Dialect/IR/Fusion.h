//===- Fusion.h - Which `quantize` a GPU's matmul does itself -------------===//

#ifndef QNT_DIALECT_IR_FUSION_H
#define QNT_DIALECT_IR_FUSION_H

#include "qnt/Dialect/IR/InternalOps.h"

namespace mlir::qnt {

/// Whether the kernel, which may be null, takes over the `quantize` that makes
/// the left side.
bool quantizesOnGpu(MatmulOpInterface op, KernelAttr kernel);
/// Whether the kernel of an op with `quantize_lhs` can do that.
bool quantizesOnGpu(StorageMatmulOp op);

} // namespace mlir::qnt

#endif // QNT_DIALECT_IR_FUSION_H
