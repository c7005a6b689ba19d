//===- Scalars.h - Scalars as the types that C and kernels have -----------===//

#ifndef QNT_LIB_DIALECT_HOST_SCALARS_H
#define QNT_LIB_DIALECT_HOST_SCALARS_H

#include "mlir/IR/Builders.h"

namespace mlir::qnt {

/// `index`, `f32` and `f64` are themselves. Any other scalar is its bits, in a
/// signless integer of whole bytes.
Type getPassedType(Type scalar);
Value toPassed(ImplicitLocOpBuilder &builder, Value scalar);
Value fromPassed(ImplicitLocOpBuilder &builder, Value passed, Type scalar);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_HOST_SCALARS_H
