//===- Elementwise.h - The linalg ops that kernels can compute ------------===//

#ifndef QNT_LIB_DIALECT_STORAGE_ELEMENTWISE_H
#define QNT_LIB_DIALECT_STORAGE_ELEMENTWISE_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/AffineMap.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// The uses of a tensor's elements, and not just of its extents.
SmallVector<OpOperand *> getElementUses(Value tensor);

/// The value of a constant float, or of a tensor that is filled with one.
std::optional<double> findConstant(Value value);

/// Whether a kernel for the op checks an index or an assertion.
bool hasChecks(linalg::GenericOp op);

/// Whether the operand's indexing map is sure to stay within its extents.
bool staysInside(linalg::GenericOp op, OpOperand &operand);

/// On a `qnt.slice` that takes the even or the odd columns of a whole product.
inline constexpr StringLiteral pairedAttrName = "paired";

/// An elementwise `linalg.generic` that a matmul's kernel can compute.
struct Epilogue {
  /// The error says why `op` is none.
  static Expected<Epilogue> of(Operation *op);

  linalg::GenericOp op;
  MatmulOpInterface matmul;
  /// The product, or else the slices of its even and of its odd columns.
  SmallVector<Value, 2> products;
};

/// Why `op` doesn't compute each element of one result on its own.
Error checkElementwise(Operation *op);

/// Whether it reads this operand's element at the result's position.
bool readsInOrder(linalg::GenericOp op, OpOperand &operand);

/// Why kernels can't compute a `linalg.generic`, elementwise or not.
Error checkComputable(Operation *generic);

/// Why a matmul has no epilogue. Empty if it has one, or no `linalg` user.
std::string findWhyNotFused(MatmulOpInterface op);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_STORAGE_ELEMENTWISE_H
