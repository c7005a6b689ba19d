//===- Storage.h - The plain tensors that hold a quantized one ------------===//

#ifndef QNT_FORMAT_STORAGE_H
#define QNT_FORMAT_STORAGE_H

#include "qnt/Format/Scheme.h"

namespace mlir::qnt {

/// Storage is a list of planes, in this order. A scheme has only some of them.
enum class Plane : uint8_t { Codes, Scales, Zeros, Global };

SmallVector<Plane, 4> getPlanes(const Scheme &scheme);
/// The planes that have an element for each block.
SmallVector<Plane, 2> getBlockPlanes(const Scheme &scheme);
/// As in `codes`.
StringLiteral getName(Plane plane);

/// One plane that the scheme has, out of a list with an entry for each. The
/// list may lack the first planes, as one of parameters lacks the codes.
template <typename List>
decltype(auto) getPlane(const Scheme &scheme, List &&storage, Plane plane) {
  SmallVector<Plane, 4> planes = getPlanes(scheme);
  auto fromEnd = size_t(planes.end() - llvm::find(planes, plane));
  assert(fromEnd > 0 && fromEnd <= storage.size() && "no such plane");
  return storage[storage.size() - fromEnd];
}

/// An extent of a storage tensor: ceil(logical extent / divisor), where a
/// divisor of `wholeAxis` gives 1. Without an axis it is the divisor itself.
struct StorageExtent {
  std::optional<int64_t> axis;
  int64_t divisor;
};

/// The tensor that holds one plane.
struct StoragePart {
  /// `codes`, `scales`, `zeros` or `global`.
  StringLiteral name;
  ElementKind element;
  SmallVector<StorageExtent, 4> extents;

  TensorSpec getSpec(ArrayRef<int64_t> logicalShape) const;
};

/// How many groups of `divisor` cover an extent, which may be dynamic.
int64_t countGroups(int64_t extent, int64_t divisor);

/// The longest stretch of a matmul's K within which neither side's scale
/// changes, given the blocks' extents along K. It is `wholeAxis` if none does.
int64_t getSegmentLength(int64_t lhsBlock, int64_t rhsBlock, int64_t sizeK);

/// One for each plane.
SmallVector<StoragePart, 4> getStorageParts(const Scheme &scheme, int64_t rank);

/// The shape of the scales, and of any zeros. Extents may be dynamic.
Shape getScalesShape(const Scheme &scheme, ArrayRef<int64_t> shape);

/// The size of all storage of a static shape, or nothing if it overflows.
std::optional<int64_t> getStorageBytes(const Scheme &scheme,
                                       ArrayRef<int64_t> shape);

} // namespace mlir::qnt

#endif // QNT_FORMAT_STORAGE_H
