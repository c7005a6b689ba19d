//===- HostValue.h - A scalar or a tensor in host memory ------------------===//

#ifndef QNT_FORMAT_HOSTVALUE_H
#define QNT_FORMAT_HOSTVALUE_H

#include "qnt/Format/HostTensor.h"
#include "qnt/Format/Storage.h"

namespace mlir::qnt {

/// The value of a scalar, a plain tensor or a quantized tensor.
struct HostValue {
  /// The logical shape.
  Shape shape;
  /// Present if the value is quantized.
  std::optional<Scheme> scheme;
  /// The tensor itself, or the storage of a quantized one.
  SmallVector<HostTensor, 2> parts;
  /// Of a memref that isn't row-major: its strides and then its offset, which
  /// place its elements in `parts[0]`.
  Shape layout = {};

  static HostValue plain(const HostTensor &tensor) {
    return {Shape(tensor.getShape()), std::nullopt, {tensor}};
  }
};

using HostValues = SmallVector<HostValue, 1>;

} // namespace mlir::qnt

#endif // QNT_FORMAT_HOSTVALUE_H
