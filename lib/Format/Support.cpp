//===- Support.cpp - Small helpers for every layer ------------------------===//

#include "qnt/Format/Support.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

std::string qnt::formatShape(ArrayRef<int64_t> shape) {
  auto spell = [](int64_t extent) {
    return extent == dynamicExtent ? "?" : std::to_string(extent);
  };
  return "[" + llvm::join(llvm::map_range(shape, spell), ", ") + "]";
}

std::optional<int64_t> qnt::countElements(ArrayRef<int64_t> shape) {
  int64_t count = 1;
  for (int64_t extent : shape)
    if (extent < 0 || llvm::MulOverflow(count, extent, count))
      return std::nullopt;
  return count;
}

bool qnt::mayBeEqual(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  return llvm::equal(a, b, [](int64_t x, int64_t y) {
    return x == y || x == dynamicExtent || y == dynamicExtent;
  });
}
