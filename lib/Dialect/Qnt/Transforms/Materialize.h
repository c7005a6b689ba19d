//===- Materialize.h - Values that are computed at compile time -----------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_MATERIALIZE_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_MATERIALIZE_H

#include "Reference/Ops.h"
#include "mlir/IR/Builders.h"

namespace mlir::qnt {

/// A plain or quantized constant.
Value materialize(OpBuilder &builder, Location loc, Type type,
                  const HostValue &value);

/// Reports the outcome of a check of loss, for the tensor called `name`.
LogicalResult reportLoss(Location loc, StringRef name,
                         Expected<std::string> outcome);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_MATERIALIZE_H
