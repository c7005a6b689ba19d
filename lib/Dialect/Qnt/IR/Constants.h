//===- Constants.h - Between elements attributes and host tensors ---------===//

#ifndef QNT_LIB_DIALECT_QNT_IR_CONSTANTS_H
#define QNT_LIB_DIALECT_QNT_IR_CONSTANTS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "qnt/Format/HostTensor.h"

namespace mlir::qnt {

/// The data of a `dense` or `dense_resource` attribute. Only a splat is copied.
Expected<HostTensor> readElements(ElementsAttr elements);

/// Large tensors become resources that share the tensor's memory.
ElementsAttr makeElements(ShapedType type, const HostTensor &tensor);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_IR_CONSTANTS_H
