//===- Bindings.h - What the parts of the extension share -----------------===//

#ifndef QNT_TOOLS_PYTHON_BINDINGS_H
#define QNT_TOOLS_PYTHON_BINDINGS_H

#include "Reference/Ops.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <stdexcept>

namespace mlir::qnt::python {

namespace nb = nanobind;

/// `qnt.Error`.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void orThrow(Error error) {
  if (error)
    throw Failure(toString(std::move(error)));
}

template <typename T>
T orThrow(Expected<T> value) {
  orThrow(value.takeError());
  return std::move(*value);
}

/// A view of a row-major array, which must outlive it.
class Array {
public:
  explicit Array(nb::handle array);

  /// Throws unless it has the tensor's elements, and is on that device.
  void check(const TensorSpec &spec, bool onDevice) const;

  const void *data;
  Shape shape;

private:
  nb::ndarray<nb::ro, nb::c_contig> shared;
  nb::dlpack::dtype dtype;
  int device;
};

/// Of an array that the package has just made, and so needn't be exported.
const void *getAddress(nb::handle array);

nb::tuple toTuple(ArrayRef<int64_t> shape);
Shape toShape(const nb::tuple &extents);
Scheme findScheme(const std::string &text);

void bindFunctions(nb::module_ &module);
void bindCheckpoints(nb::module_ &module);
void bindLoss(nb::module_ &module);
void bindPanels(nb::module_ &module);

} // namespace mlir::qnt::python

#endif // QNT_TOOLS_PYTHON_BINDINGS_H
