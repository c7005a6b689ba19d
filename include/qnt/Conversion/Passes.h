//===- Passes.h - From quantized tensors to buffers -----------------------===//

#ifndef QNT_CONVERSION_PASSES_H
#define QNT_CONVERSION_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qnt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qnt/Conversion/Passes.h.inc"

/// Lets upstream bufferize the storage ops.
void registerBufferizationModels(DialectRegistry &registry);

/// Lets upstream ask our ops for the extents of their plain results.
void registerShapeModels(DialectRegistry &registry);

/// Lets upstream's `shard-partition` split matmuls and the ops that make their
/// weights.
void registerShardingModels(DialectRegistry &registry);

} // namespace mlir::qnt

#endif // QNT_CONVERSION_PASSES_H
