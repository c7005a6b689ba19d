//===- Evaluate.h - Running one op through the reference ------------------===//

#ifndef QNT_LIB_INTERPRETER_EVALUATE_H
#define QNT_LIB_INTERPRETER_EVALUATE_H

#include "Reference/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::qnt {

/// APFloat's name for the mode of an `arith` op.
llvm::RoundingMode getRoundingMode(std::optional<arith::RoundingMode> mode);

/// Whether `op` is an `arith` op from scalars to one scalar.
bool isScalarArith(Operation *op);

/// Whether `op` makes, views or reads a buffer in a way that programs may.
bool isBufferOp(Operation *op);

/// Computes the results of any supported op but a call. Emits an error for any
/// other op, and for operands that the op refuses.
FailureOr<HostValues> evaluate(Operation *op, ArrayRef<HostValue> operands);

/// Whether it is a `tensor.scatter` of types that we support.
bool isScatter(Operation *op);

} // namespace mlir::qnt

#endif // QNT_LIB_INTERPRETER_EVALUATE_H
