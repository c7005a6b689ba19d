//===- Loss.cpp - Checking what `qnt.quantize` has made -------------------===//

#include "Reference/Loss.h"

#include "Bindings.h"
#include "Dialect/Qnt/IR/SchemeOptions.h"
#include "Gil.h"
#include "Reference/Ops.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::python;

namespace {
/// All arrays are on the host, and all but the source are the package's own.
class LossCheck {
public:
  LossCheck(const std::string &text, int64_t rank,
            const std::string &calibration, const std::string &rounding,
            const std::string &scaleRounding)
      : scheme(findScheme(text)), parts(getStorageParts(scheme, rank)),
        recipe(orThrow(
            parseRecipe(scheme, calibration, rounding, scaleRounding))) {}

  /// `parameters` is the storage after the codes.
  bool isSuspect(const nb::tuple &shape, const nb::tuple &parameters) const {
    return reference::mayHaveLoss(scheme, borrow(toShape(shape), parameters));
  }

  /// Throws, or gives the text of any warning.
  std::string check(nb::handle source, const std::string &element,
                    const nb::tuple &storage, bool hasGivenScales,
                    bool allowLoss) const {
    Array array(source);
    TensorSpec spec{array.shape, ElementKind::F32};
    for (const ElementInfo &info : getElementInfos())
      if (info.name == element)
        spec.element = info.kind;
    array.check(spec, /*onDevice=*/false);
    HostTensor floats =
        HostTensor::borrow(spec, static_cast<const char *>(array.data));
    HostValue quantized{array.shape, scheme, borrow(array.shape, storage)};
    ReleasedGil released;
    return orThrow(hasGivenScales ? reference::checkFinite(floats, allowLoss)
                                  : reference::checkLoss(floats, quantized,
                                                         recipe, allowLoss));
  }

private:
  /// `arrays` are the last tensors of the storage.
  SmallVector<HostTensor, 2> borrow(ArrayRef<int64_t> shape,
                                    const nb::tuple &arrays) const {
    SmallVector<HostTensor, 2> tensors;
    for (const StoragePart &part : ArrayRef(parts).take_back(arrays.size()))
      tensors.push_back(HostTensor::borrow(
          part.getSpec(shape),
          static_cast<const char *>(getAddress(arrays[tensors.size()]))));
    return tensors;
  }

  Scheme scheme;
  SmallVector<StoragePart, 4> parts;
  Recipe recipe;
};
} // namespace

void python::bindLoss(nb::module_ &module) {
  using Text = const std::string &;
  nb::class_<LossCheck>(module, "LossCheck")
      .def(nb::init<Text, int64_t, Text, Text, Text>())
      .def("is_suspect", &LossCheck::isSuspect)
      .def("check", &LossCheck::check);
}
