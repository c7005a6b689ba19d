//===- HostTensor.h - A plain tensor in host memory -----------------------===//

#ifndef QNT_FORMAT_HOSTTENSOR_H
#define QNT_FORMAT_HOSTTENSOR_H

#include "qnt/Format/Element.h"

#include <cstring>
#include <memory>

namespace mlir::qnt {

/// Row-major, little-endian elements. Copies share their memory.
class HostTensor {
public:
  /// A tensor of zero bits, or an error if it doesn't fit in memory.
  static Expected<HostTensor> create(TensorSpec spec);
  /// A tensor over memory that outlives it and that nothing writes through it.
  static HostTensor borrow(TensorSpec spec, const char *data);

  /// The same, but `owner` keeps the memory alive.
  static HostTensor share(TensorSpec spec, const char *data,
                          const std::shared_ptr<const void> &owner);

  /// The same elements in memory of their own.
  Expected<HostTensor> clone() const;
  /// The same bytes as another shape and type of just their size.
  HostTensor view(TensorSpec other) const { return {std::move(other), data}; }
  /// `extent` positions of an axis, from `first`. Those of axis 0 aren't
  /// copied.
  Expected<HostTensor> slice(int64_t axis, int64_t first, int64_t extent) const;
  /// Itself, or a clone if its elements aren't aligned.
  Expected<HostTensor> aligned() const;

  const TensorSpec &getSpec() const { return spec; }
  ArrayRef<int64_t> getShape() const { return spec.shape; }
  ElementKind getElement() const { return spec.element; }
  int64_t size() const { return count; }
  MutableArrayRef<char> getBytes() const {
    return {data.get(), size_t(count) * elementBytes};
  }

  uint64_t getBits(int64_t index) const {
    uint64_t bits = 0;
    copyElement(&bits, data.get() + index * elementBytes);
    return bits;
  }
  void setBits(int64_t index, uint64_t bits) {
    copyElement(data.get() + index * elementBytes, &bits);
  }
  int64_t getInteger(int64_t index) const {
    return llvm::SignExtend64(getBits(index), 8 * elementBytes);
  }

private:
  HostTensor(TensorSpec spec, std::shared_ptr<char> data);

  /// Sizes that are constants let each case become one move.
  void copyElement(void *to, const void *from) const {
    if (elementBytes == 4)
      std::memcpy(to, from, 4);
    else if (elementBytes == 1)
      std::memcpy(to, from, 1);
    else if (elementBytes == 2)
      std::memcpy(to, from, 2);
    else
      std::memcpy(to, from, 8);
  }

  TensorSpec spec;
  int64_t count;
  unsigned elementBytes;
  std::shared_ptr<char> data;
};

} // namespace mlir::qnt

#endif // QNT_FORMAT_HOSTTENSOR_H
