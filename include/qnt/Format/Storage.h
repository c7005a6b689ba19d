//===- Storage.h - The plain tensors that hold a quantized one ------------===//

#ifndef QNT_FORMAT_STORAGE_H
#define QNT_FORMAT_STORAGE_H

#include "qnt/Format/Scheme.h"

namespace mlir::qnt {

/// Storage is a list of planes, in this order. A scheme has only some of them.
/// `Global` is the second level of scale, which may be of super-blocks.
enum class Plane : uint8_t { Codes, Scales, Zeros, Global };

SmallVector<Plane, 4> getPlanes(const Scheme &scheme);
/// The planes that have a part for each block.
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

/// An extent of a storage tensor. A logical axis has ceil(extent / divisor)
/// groups, or 1 if the divisor is `wholeAxis`, and each takes `numerator` /
/// `denominator` elements. Without an axis it is the divisor itself.
struct StorageExtent {
  /// The extent may be dynamic.
  int64_t count(int64_t logicalExtent) const;
  /// The logical positions at which both a group and an element start are
  /// multiples of this. It may be `wholeAxis`.
  int64_t getGrain() const;

  std::optional<int64_t> axis;
  int64_t divisor;
  int64_t numerator = 1, denominator = 1;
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

/// How many blocks a super-block spans on each axis, `wholeAxis` included.
Shape getBlocksPerSuperBlock(const Scheme &scheme, int64_t rank);

/// The size of all storage of a static shape, or nothing if it overflows.
std::optional<int64_t> getStorageBytes(const Scheme &scheme,
                                       ArrayRef<int64_t> shape);

} // namespace mlir::qnt

#endif // QNT_FORMAT_STORAGE_H
