//===- Module.cpp - The extension, and schemes ----------------------------===//

#include "Bindings.h"
#include "qnt/Checkpoint/Checkpoint.h"
#include "qnt/Dialect/IR/Options.h"
#include "qnt/Format/Rules.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::python;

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

HostTensor python::borrow(const Array &array, const TensorSpec &spec,
                          bool onDevice) {
  const ElementInfo &info = getInfo(spec.element);
  if (!suits(array.dtype(), spec.element))
    orThrow(makeError("expected elements of {0}", info.name));
  if (countElements(spec.shape) != int64_t(array.size()))
    orThrow(makeError("expected shape {0}, but got {1}",
                      formatShape(spec.shape),
                      formatShape({array.shape_ptr(), array.ndim()})));
  if ((array.device_type() == nb::device::cuda::value) != onDevice)
    orThrow(makeError("expected an array on the {0}; put all on one device",
                      onDevice ? "GPU" : "CPU"));
  if (reinterpret_cast<uintptr_t>(array.data()) % info.bytes != 0)
    orThrow(makeError("expected aligned elements; pass a copy"));
  return HostTensor::borrow(spec, static_cast<const char *>(array.data()));
}

nb::tuple python::toTuple(ArrayRef<int64_t> shape) {
  nb::list extents;
  for (int64_t extent : shape)
    extents.append(extent == dynamicExtent ? nb::none() : nb::cast(extent));
  return nb::tuple(extents);
}

Scheme python::findScheme(const std::string &text) {
  if (std::optional<Scheme> scheme = lookupGgufScheme(text))
    return *scheme;
  MLIRContext context(MLIRContext::Threading::DISABLED);
  return orThrow(parseScheme(text, &context)).getValue();
}

static std::string spellRecipe(const std::string &scheme,
                               const std::string &calibration,
                               const std::string &rounding,
                               const std::string &scaleRounding) {
  Recipe recipe = orThrow(
      parseRecipe(findScheme(scheme), calibration, rounding, scaleRounding));
  return llvm::formatv("calibration = {0} rounding = {1} scale_rounding = {2}",
                       stringifyEnum(recipe.calibration),
                       stringifyEnum(recipe.rounding),
                       stringifyEnum(recipe.scaleRounding));
}

static nb::list describeStorage(const std::string &text,
                                const std::vector<int64_t> &shape) {
  Scheme scheme = findScheme(text);
  orThrow(checkRank(scheme, int64_t(shape.size())));
  nb::list parts;
  for (const StoragePart &part : getStorageParts(scheme, int64_t(shape.size())))
    parts.append(nb::make_tuple(part.name.str(),
                                toTuple(part.getSpec(shape).shape),
                                getInfo(part.element).name.str()));
  return parts;
}

// NOLINTNEXTLINE: the macro's names are nanobind's.
NB_MODULE(_native, module) {
  nb::exception<Failure> error(module, "Error", PyExc_ValueError);
  module.attr("version") = QNT_VERSION;
  module.def("spell_scheme", [](const std::string &text, bool mayUsePreset) {
    return formatScheme(findScheme(text), mayUsePreset);
  });
  module.def("spell_recipe", spellRecipe);
  module.def("describe_storage", describeStorage);
  bindFunctions(module);
  bindCheckpoints(module);
}
