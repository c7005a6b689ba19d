//===- ComputedRows.h - A matmul's prologue -------------------------------===//

#ifndef QNT_LIB_KERNEL_OPS_MATMUL_COMPUTEDROWS_H
#define QNT_LIB_KERNEL_OPS_MATMUL_COMPUTEDROWS_H

#include "Dialect/Storage/StorageOps.h"
#include "Kernel/Ops/Map/Body.h"

namespace mlir::qnt {

/// The left side of a matmul that has a prologue.
class ComputedRows {
public:
  /// Must be made outside the kernel.
  ComputedRows(Emitter &e, StorageMatmulOp op);

  /// Writes one row's K floats as `f32`.
  void compute(ArrayRef<Expr> line, Pointer to) const;

private:
  Emitter &e;
  Exprs extents;
  std::vector<Body> steps;
  ElementKind kind;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MATMUL_COMPUTEDROWS_H
