//===- Interpreter.h - Running a function through the reference -----------===//

#ifndef QNT_DRIVER_INTERPRETER_H
#define QNT_DRIVER_INTERPRETER_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qnt/Format/HostValue.h"

namespace mlir::qnt {

/// The inputs must suit the function's type. Gives the results, and then any
/// memref arguments, which are written in place. Errors are diagnostics.
FailureOr<HostValues> interpret(func::FuncOp function,
                                ArrayRef<HostValue> inputs);

} // namespace mlir::qnt

#endif // QNT_DRIVER_INTERPRETER_H
