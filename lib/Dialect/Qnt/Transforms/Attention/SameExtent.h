//===- SameExtent.h - Proving that two extents are equal ------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_SAMEEXTENT_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_SAMEEXTENT_H

#include "mlir/IR/Value.h"

namespace mlir::qnt {

/// Whether these are equal in every call that passes its checks.
bool haveSameExtent(Value a, size_t axisOfA, Value b, size_t axisOfB);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_SAMEEXTENT_H
