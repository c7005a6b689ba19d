//===- Experts.h - Gathered weights as qnt.routed_matmul ------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_EXPERTS_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_EXPERTS_H

#include "mlir/IR/PatternMatch.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// Whether a tensor only rearranges matrices that indices picked from a stack.
bool isGathered(Value tensor);

/// Routes a matmul by such matrices, so that none is copied.
LogicalResult routeMatmul(MatmulOpInterface op, RewriterBase &rewriter);
/// The same for all such matmuls and `linalg` contractions under `root`.
void routeMatmuls(Operation *root, RewriterBase &rewriter);

/// The products from which the choices of routed matmuls are computed.
DenseSet<Operation *> findRouters(Operation *root);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_EXPERTS_H
