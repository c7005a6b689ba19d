//===- Module.cpp - The extension, and schemes ----------------------------===//

#include "Bindings.h"
#include "Dialect/Qnt/IR/SchemeOptions.h"
#include "Format/Mixes.h"
#include "Format/Rules.h"
#include "Gil.h"
#include "Reference/Numbers.h"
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

/// For each pair of a name and a shape, which ends in K.
static nb::list chooseSchemes(const std::string &text, const nb::list &given,
                              bool hasImportance) {
  std::vector<NamedShape> weights;
  for (nb::handle weight : given)
    weights.push_back({nb::cast<std::string>(weight[0]),
                       toShape(nb::cast<nb::tuple>(weight[1]))});
  Mix mix =
      orThrow(Mix::create(text, {}, resolveScheme, weights, hasImportance));
  nb::list schemes;
  for (const auto &[name, shape] : weights)
    schemes.append(formatScheme(mix.choose(name, shape.back()), false));
  return schemes;
}

/// The same scheme with a byte for each code, and the pair of a value and its
/// code for each that quantizing may give.
static nb::tuple describeCodes(const std::string &text) {
  Scheme scheme = findScheme(text);
  const ValueInfo &info = scheme.getValueInfo();
  scheme.store = info.bits == 8 ? StoreKind::Native : StoreKind::Widened;
  nb::list values;
  for (int code = info.isFloat() ? 0 : int(info.min);
       code <= (info.isFloat() ? (1 << info.bits) - 1 : int(info.max)); ++code)
    if (float value = reference::decodeValue(code, {1, 0}, scheme);
        std::isfinite(value))
      values.append(nb::make_tuple(value, int(int8_t(code))));
  return nb::make_tuple(formatScheme(scheme.normalize(), false), values);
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
  module.def("describe_codes", describeCodes);
  module.def("choose_schemes", chooseSchemes);
  bindFunctions(module);
  bindCheckpoints(module);
  bindLoss(module);
  bindPanels(module);
}
