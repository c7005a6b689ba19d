//===- InterpretLinalg.h - Running linalg ops element by element ----------===//

#ifndef QNT_LIB_INTERPRETER_INTERPRETLINALG_H
#define QNT_LIB_INTERPRETER_INTERPRETLINALG_H

#include "Reference/Ops.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qnt {

/// `values` holds the operands, and all that the body takes from outside.
/// Errors are diagnostics.
FailureOr<HostValues> interpretLinalg(linalg::LinalgOp op,
                                      const DenseMap<Value, HostValue> &values);

/// The bits of the element that `op` reads.
FailureOr<uint64_t> readElement(Operation *op, const HostTensor &tensor,
                                ArrayRef<int64_t> position);

} // namespace mlir::qnt

#endif // QNT_LIB_INTERPRETER_INTERPRETLINALG_H
