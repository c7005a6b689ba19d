//===- Elementwise.h - The linalg ops that kernels can compute ------------===//

#ifndef QNT_LIB_DIALECT_STORAGE_ELEMENTWISE_H
#define QNT_LIB_DIALECT_STORAGE_ELEMENTWISE_H

#include "mlir/IR/AffineMap.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// A `linalg.generic` on tensors that computes each element of its one result
/// from one element of each operand, with `arith` and `math` ops.
struct ElementwiseOp {
  /// The error says why `op` isn't one.
  static Expected<ElementwiseOp> of(Operation *op);

  struct Input {
    /// A tensor, or a scalar.
    Value value;
    /// What stands for it in the body.
    Value element;
    /// From the result's position. Each result is an axis, or 0.
    AffineMap map;
  };

  Operation *op;
  Block *body;
  /// The tensor that gives the result's shape.
  Value output;
  /// Constants that the body takes from outside are left out.
  SmallVector<Input> inputs;
  /// The matmul that this is the epilogue of, if any. It is the first input.
  MatmulOpInterface matmul;
};

/// Why kernels can't compute a `linalg.generic`, elementwise or not.
Error checkComputable(Operation *generic);

/// Why a matmul has no epilogue. Empty if it has one, or no `linalg` user.
std::string findWhyNotFused(MatmulOpInterface op);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_STORAGE_ELEMENTWISE_H
