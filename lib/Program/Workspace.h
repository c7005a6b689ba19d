//===- Workspace.h - Temporary buffers in one allocation ------------------===//

#ifndef QNT_LIB_PROGRAM_WORKSPACE_H
#define QNT_LIB_PROGRAM_WORKSPACE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qnt {

Value countBytes(ImplicitLocOpBuilder &builder, MemRefType type,
                 ValueRange dynamicSizes);

/// Replaces each `memref.alloc` in the function's own block by a part of the
/// workspace, which it asks for before `firstLate`. Gives its size in bytes.
FailureOr<Value> placeInWorkspace(func::FuncOp function, Operation *firstLate);

} // namespace mlir::qnt

#endif // QNT_LIB_PROGRAM_WORKSPACE_H
