//===- Evaluate.h - Running one op through the reference ------------------===//

#ifndef QNT_DIALECT_IR_EVALUATE_H
#define QNT_DIALECT_IR_EVALUATE_H

#include "mlir/IR/Operation.h"
#include "qnt/Reference/Ops.h"

namespace mlir::qnt {

/// Whether `op` is an `arith` op from scalars to one scalar.
bool isScalarArith(Operation *op);

/// Computes the results of a `qnt` op on tensors, of an `arith` op on scalars,
/// of a constant, or of `tensor.dim` or `tensor.cast`. Emits an error for any
/// other op, and for operands that the op refuses.
FailureOr<HostValues> evaluate(Operation *op, ArrayRef<HostValue> operands);

} // namespace mlir::qnt

#endif // QNT_DIALECT_IR_EVALUATE_H
