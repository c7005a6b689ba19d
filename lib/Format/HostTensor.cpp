//===- HostTensor.cpp - A plain tensor in host memory ---------------------===//

#include "qnt/Format/HostTensor.h"

#include <cstdlib>

using namespace mlir;
using namespace mlir::qnt;

HostTensor::HostTensor(TensorSpec tensorSpec, std::shared_ptr<char> data)
    : spec(std::move(tensorSpec)), count(countElements(spec.shape).value_or(0)),
      elementBytes(getInfo(spec.element).bytes), data(std::move(data)) {}

Expected<HostTensor> HostTensor::create(TensorSpec spec) {
  const ElementInfo &info = getInfo(spec.element);
  std::optional<int64_t> count = countElements(spec.shape);
  void *memory =
      count ? std::calloc(std::max<int64_t>(*count, 1), info.bytes) : nullptr;
  if (!memory)
    return makeError("a tensor of shape {0} and type {1} doesn't fit in memory",
                     formatShape(spec.shape), info.name);
  return HostTensor(std::move(spec), {static_cast<char *>(memory), std::free});
}

HostTensor HostTensor::borrow(TensorSpec spec, const char *data) {
  return {std::move(spec), {const_cast<char *>(data), [](char *) {}}};
}

Expected<HostTensor> HostTensor::clone() const {
  Expected<HostTensor> copy = create(spec);
  if (copy)
    llvm::copy(getBytes(), copy->getBytes().begin());
  return copy;
}
