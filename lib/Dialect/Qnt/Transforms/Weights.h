//===- Weights.h - Finding the weights behind a tensor --------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_WEIGHTS_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_WEIGHTS_H

#include "mlir/IR/Value.h"

namespace mlir::qnt {

/// Whether a function's argument has `{qnt.weight}`.
bool isWeight(BlockArgument argument);

/// Whether the op gives its first operand's elements in a wider float type.
bool isWidening(Operation *op);

/// The constant or `{qnt.weight}` argument that a tensor only rearranges or
/// widens, if any.
Value findWeight(Value tensor);

/// The name in `qnt.weight`, of a location or of a resource. It may be empty.
std::string getWeightName(Value weight);
/// Any name, and the shape.
std::string describeWeight(Value weight);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_WEIGHTS_H
