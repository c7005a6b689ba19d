//===- Array.cpp - Another library's array, through DLPack ----------------===//

#include "Bindings.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::python;

namespace {
/// The layout of DLPack's table of C functions, which spare a capsule.
struct Exchange {
  uint32_t major, minor;
  void *older, *allocate, *share, *wrap;
  int (*borrow)(void *object, nb::dlpack::dltensor *tensor);
};
} // namespace

static const Exchange *findExchange(nb::handle array) {
  if (PyCapsule_CheckExact(array.ptr()) || PyObject_CheckBuffer(array.ptr()))
    return nullptr;
  static PyObject *name =
      PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  nb::object capsule = nb::getattr(array.type(), nb::handle(name), nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api"))
    return nullptr;
  const auto *exchange = static_cast<const Exchange *>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return exchange->major == 1 && exchange->borrow ? exchange : nullptr;
}

Array::Array(nb::handle array) {
  if (const Exchange *exchange = findExchange(array)) {
    nb::dlpack::dltensor tensor;
    if (exchange->borrow(array.ptr(), &tensor))
      throw nb::python_error();
    data = static_cast<const char *>(tensor.data) + tensor.byte_offset;
    shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    dtype = tensor.dtype;
    device = tensor.device.device_type;
    return;
  }
  shared = nb::cast<decltype(shared)>(array, /*convert=*/false);
  data = shared.data();
  shape.assign(shared.shape_ptr(), shared.shape_ptr() + shared.ndim());
  dtype = shared.dtype();
  device = shared.device_type();
}

/// Floats that NumPy's protocols lack may come as their bits.
static bool suits(nb::dlpack::dtype dtype, ElementKind element) {
  using Code = nb::dlpack::dtype_code;
  auto code = Code(dtype.code);
  if (dtype.bits != 8 * getInfo(element).bytes)
    return false;
  if (element == ElementKind::F16 || element == ElementKind::F32 ||
      element == ElementKind::F64)
    return code == Code::Float;
  if (element == ElementKind::BF16 && code == Code::Bfloat)
    return true;
  return code == Code::UInt || (!getInfo(element).format &&
                                (code == Code::Int || code == Code::Bool));
}

void Array::check(const TensorSpec &spec, bool onDevice) const {
  const ElementInfo &info = getInfo(spec.element);
  if (!suits(dtype, spec.element))
    orThrow(makeError("expected elements of {0}", info.name));
  if (countElements(spec.shape) != countElements(shape))
    orThrow(makeError("expected shape {0}, but got {1}",
                      formatShape(spec.shape), formatShape(shape)));
  if ((device == nb::device::cuda::value) != onDevice)
    orThrow(makeError("expected an array on the {0}; put all on one device",
                      onDevice ? "GPU" : "CPU"));
  if (!data && countElements(shape) != 0)
    throw Failure("can't read a traced tensor; use qnt.torch's ops");
  if (reinterpret_cast<uintptr_t>(data) % info.bytes != 0)
    orThrow(makeError("expected aligned elements; pass a copy"));
}

const void *python::getAddress(nb::handle array) {
  if (!PyObject_CheckBuffer(array.ptr())) {
    static PyObject *method = PyUnicode_InternFromString("data_ptr");
    auto address = nb::cast<uintptr_t>(array.attr(nb::handle(method))());
    // PyTorch's tracers make tensors that have no memory.
    if (!address && nb::cast<int64_t>(array.attr("numel")()) != 0)
      throw Failure("can't write into a traced tensor; use qnt.torch's ops");
    return llvm::bit_cast<const void *>(address);
  }
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_WRITABLE))
    throw nb::python_error();
  const void *address = view.buf;
  PyBuffer_Release(&view);
  return address;
}
