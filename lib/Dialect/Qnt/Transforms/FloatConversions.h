//===- FloatConversions.h - Floats in a wider or narrower type ------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_FLOATCONVERSIONS_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_FLOATCONVERSIONS_H

#include "mlir/IR/Builders.h"

namespace mlir::qnt {

inline bool isHalfFloat(Type type) {
  return isa<Float16Type, BFloat16Type>(type);
}

/// Extends or truncates a scalar, or a ranked tensor with a `linalg.generic`.
/// The element types are the same, or differ in width.
Value convertFloats(OpBuilder &builder, Location loc, Value value,
                    Type element);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_FLOATCONVERSIONS_H
