//===- Models.h - Upstream's interfaces on our ops ------------------------===//

#ifndef QNT_LIB_DIALECT_QNT_INTERFACES_MODELS_H
#define QNT_LIB_DIALECT_QNT_INTERFACES_MODELS_H

#include "mlir/IR/DialectRegistry.h"

namespace mlir::qnt {

/// Lets upstream ask our ops for the extents of their plain results.
void registerShapeModels(DialectRegistry &registry);
/// Lets upstream tile and fuse matmuls, attention and the codec.
void registerTilingModels(DialectRegistry &registry);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_INTERFACES_MODELS_H
