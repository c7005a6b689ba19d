//===- Hoisting.h - Moving scalar ops out of control flow -----------------===//

#ifndef QNT_LIB_DIALECT_HOST_HOISTING_H
#define QNT_LIB_DIALECT_HOST_HOISTING_H

#include "mlir/IR/Operation.h"

namespace mlir::qnt {

/// Moves `op` before an op that holds it. That one may have guarded a division
/// against zero, so a division then takes 1 for it.
void hoistBefore(Operation *op, Operation *ancestor);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_HOST_HOISTING_H
