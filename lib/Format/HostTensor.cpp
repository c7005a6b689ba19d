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

HostTensor HostTensor::share(TensorSpec spec, const char *data,
                             const std::shared_ptr<const void> &owner) {
  return {std::move(spec), {owner, const_cast<char *>(data)}};
}

Expected<HostTensor> HostTensor::slice(int64_t axis, int64_t first,
                                       int64_t extent) const {
  TensorSpec part = spec;
  part.shape[axis] = extent;
  int64_t step =
      countElements(getShape().drop_front(axis + 1)).value_or(0) * elementBytes;
  const char *from = data.get() + first * step;
  if (axis == 0)
    return share(part, from, data);
  Expected<HostTensor> copy = create(part);
  if (!copy)
    return copy;
  MutableArrayRef<char> to = copy->getBytes();
  for (char *next = to.begin(); next != to.end();
       from += spec.shape[axis] * step)
    next = std::copy_n(from, extent * step, next);
  return copy;
}

Expected<HostTensor> HostTensor::aligned() const {
  if (reinterpret_cast<uintptr_t>(data.get()) % elementBytes == 0)
    return *this;
  return clone();
}
