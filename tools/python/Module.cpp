//===- Module.cpp - The extension, and schemes ----------------------------===//

#include "Bindings.h"
#include "Dialect/Qnt/IR/SchemeOptions.h"
#include "Format/Rules.h"
#include "Gil.h"
#include "qnt/Checkpoint/Checkpoint.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::python;

nb::tuple python::toTuple(ArrayRef<int64_t> shape) {
  auto extents = nb::steal<nb::tuple>(PyTuple_New(Py_ssize_t(shape.size())));
  if (!extents.is_valid())
    throw nb::python_error();
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    nb::object item = extent == dynamicExtent ? nb::none() : nb::cast(extent);
    PyTuple_SetItem(extents.ptr(), Py_ssize_t(axis), item.release().ptr());
  }
  return extents;
}

Shape python::toShape(const nb::tuple &extents) {
  Shape shape;
  for (nb::handle extent : extents)
    shape.push_back(nb::cast<int64_t>(extent));
  return shape;
}

Scheme python::findScheme(const std::string &text) {
  return orThrow(resolveScheme(text));
}

static std::string spellRecipe(const std::string &scheme,
                               const std::string &calibration,
                               const std::string &rounding,
                               const std::string &scaleRounding,
                               bool areWeights) {
  Recipe recipe = orThrow(parseRecipe(findScheme(scheme), calibration, rounding,
                                      scaleRounding, areWeights));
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
  ReleasedGil::registerHandlers();
  // What a daemon thread still holds at exit is no leak.
  nb::set_leak_warnings(false);
  nb::exception<Failure> error(module, "Error", PyExc_ValueError);
  module.attr("version") = QNT_VERSION;
  module.def("spell_scheme", [](const std::string &text, bool mayUsePreset) {
    return formatScheme(findScheme(text), mayUsePreset);
  });
  module.def("spell_recipe", spellRecipe);
  module.def("describe_storage", describeStorage);
  bindFunctions(module);
  bindCheckpoints(module);
  bindLoss(module);
  bindPanels(module);
}
