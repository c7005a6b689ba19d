//===- SizeFunctions.h - `f_workspace` and `f_extents` --------------------===//

#ifndef QNT_LIB_PROGRAM_SIZEFUNCTIONS_H
#define QNT_LIB_PROGRAM_SIZEFUNCTIONS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qnt {

/// Adds `<function>_<kind>`, a function from the sizing arguments to `sizes`,
/// with the checks that need only those.
LogicalResult addSizeFunction(func::FuncOp function, StringRef kind,
                              ValueRange sizes, SymbolTable &symbols);

} // namespace mlir::qnt

#endif // QNT_LIB_PROGRAM_SIZEFUNCTIONS_H
