//===- ComputedRows.h - A matmul's prologue -------------------------------===//

#ifndef QNT_LIB_KERNEL_OPS_MATMUL_COMPUTEDROWS_H
#define QNT_LIB_KERNEL_OPS_MATMUL_COMPUTEDROWS_H

#include "Dialect/Storage/StorageOps.h"
#include "Kernel/Ops/Map/Body.h"
#include "Kernel/Ops/Schedule.h"

namespace mlir::qnt {

/// The left side of a matmul that has a prologue.
class ComputedRows {
public:
  /// Must be made outside the kernel.
  ComputedRows(Emitter &e, StorageMatmulOp op);

  /// Writes one row's K floats as `f32`.
  void compute(ArrayRef<Expr> line, Pointer to) const;

  /// The sums along a row that its elements need. Each member of the team takes
  /// runs of up to `lanes`.
  Exprs sum(ArrayRef<Expr> line, const Team &team, int64_t lanes) const;
  /// A run of elements, in their memory type.
  Expr compute(const Run &run, ArrayRef<Expr> sums) const;
  /// See `Body::locateInputs`.
  SmallVector<Pointer> locateInputs(ArrayRef<Expr> position) const;

private:
  Emitter &e;
  Exprs extents;
  std::vector<Body> steps;
  ElementKind kind;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MATMUL_COMPUTEDROWS_H
