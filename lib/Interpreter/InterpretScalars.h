//===- InterpretScalars.h - Running arith and math ops on scalars ---------===//

#ifndef QNT_LIB_INTERPRETER_INTERPRETSCALARS_H
#define QNT_LIB_INTERPRETER_INTERPRETSCALARS_H

#include "mlir/IR/Operation.h"

namespace mlir::qnt {

/// Whether `op` is an `arith` or `math` op from scalars to one scalar.
bool isScalarOp(Operation *op);

/// Of an integer, a float or an `index`.
unsigned getScalarWidth(Type type);

/// From the bits of such an op's operands to those of its result. Errors are
/// diagnostics.
FailureOr<uint64_t> interpretScalarOp(Operation *op,
                                      ArrayRef<uint64_t> operands);

} // namespace mlir::qnt

#endif // QNT_LIB_INTERPRETER_INTERPRETSCALARS_H
