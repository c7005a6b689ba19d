//===- Types.h - The qnt dialect, its attributes and its type -------------===//

#ifndef QNT_DIALECT_IR_TYPES_H
#define QNT_DIALECT_IR_TYPES_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "qnt/Format/Storage.h"

namespace mlir::qnt {
struct PanelLayout;
} // namespace mlir::qnt

#include "qnt/Dialect/IR/Dialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qnt/Dialect/IR/Attributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "qnt/Dialect/IR/Types.h.inc"

namespace mlir::qnt {

using ErrorEmitter = function_ref<InFlightDiagnostic()>;

/// Emits `error`, if it is one.
LogicalResult report(Error error, ErrorEmitter emitError);

/// V9: the type is `f32`, `f16` or `bf16`.
LogicalResult verifyFloatType(Type type, ErrorEmitter emitError);

/// V11: `sizes` has a value for each dynamic extent of the op's result.
LogicalResult verifySizes(Operation *op, ValueRange sizes);

Type getElementType(MLIRContext *context, ElementKind kind);
RankedTensorType getTensorType(MLIRContext *context, const TensorSpec &spec);

/// The kind of a scalar type, or of a shaped type's elements. Signedness is
/// dropped, and `index` is `I64`.
std::optional<ElementKind> getElementKind(Type type);

/// The shape of a tensor or a memref. A scalar has an empty one.
ArrayRef<int64_t> getLogicalShape(Type type);

/// The constants among `extents`, with the rest dynamic. So is a negative one,
/// which fails its check before anything uses it.
Shape getKnownShape(ValueRange extents);

/// Null unless the type is a quantized tensor.
SchemeAttr getSchemeAttr(Type type);
/// Null unless the type is in a kernel layout.
LayoutAttr getLayoutAttr(Type type);
/// Of `Scheme::flatten`. Null stays null.
inline SchemeAttr flatten(SchemeAttr scheme) {
  return scheme
             ? SchemeAttr::get(scheme.getContext(), scheme.getValue().flatten())
             : scheme;
}

inline const Scheme *getSchemeOrNull(SchemeAttr attribute) {
  return attribute ? &attribute.getValue() : nullptr;
}

/// Whether compiled functions can take and return values of this type.
bool isPassable(Type type);

/// Whether compiled functions can take this type as memory to write into.
bool isBuffer(Type type);

/// What describes a buffer beyond its shape: nothing if it is row-major, and
/// else its strides and then its offset. Any may be dynamic.
Shape getBufferLayout(Type type);

/// The plain tensors that hold a value of a passable type. A scalar has rank 0.
SmallVector<StoragePart, 4> getStorageParts(Type type);

} // namespace mlir::qnt

#endif // QNT_DIALECT_IR_TYPES_H
