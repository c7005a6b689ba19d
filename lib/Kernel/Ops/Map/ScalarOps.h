//===- ScalarOps.h - arith and math ops, on every lane --------------------===//

#ifndef QNT_LIB_KERNEL_OPS_MAP_SCALAROPS_H
#define QNT_LIB_KERNEL_OPS_MAP_SCALAROPS_H

#include "Kernel/Codec/Floats.h"

namespace mlir::qnt {

// Values of `f16` and `bf16` are held as `f32`, and rounded after each op.
// Those of `index` are held as `i64`.

/// From the memory type of `type` to the type that it is held in, and back.
Expr hold(Expr bits, Type type);
Expr toMemory(Expr held, Type type);

/// Operands are held values, and scalars are broadcast.
Expr emitScalarOp(Emitter &e, Operation *op, Exprs operands);

/// `a * b + c` of held values with one number of lanes, rounded once to `type`.
Expr emitFusedMultiplyAdd(Expr a, Expr b, Expr c, Type type);

/// Kernels call no library, so transcendental functions become polynomials.
void approximateMath(Region &body);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MAP_SCALAROPS_H
