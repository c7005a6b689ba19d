//===- Storage.h - The plain tensors that hold a quantized one ------------===//

#ifndef QNT_FORMAT_STORAGE_H
#define QNT_FORMAT_STORAGE_H

#include "qnt/Format/Panels.h"

namespace mlir::qnt {

/// An extent of a storage tensor: ceil(logical extent / divisor), where a
/// divisor of `wholeAxis` gives 1. Without an axis it is the divisor itself.
struct StorageExtent {
  std::optional<int64_t> axis;
  int64_t divisor;
};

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
int64_t getSegmentLength(int64_t lhsBlock, int64_t rhsBlock, int64_t depth);

/// The storage tensors in order: codes, scales, any zeros, any global scale.
SmallVector<StoragePart, 4>
getStorageParts(const Scheme &scheme, int64_t rank,
                std::optional<PanelLayout> layout = std::nullopt);

/// The shape of the scales, and of any zeros. Extents may be dynamic.
Shape getScalesShape(const Scheme &scheme, ArrayRef<int64_t> shape);

/// The size of all storage of a static shape, or nothing if it overflows.
std::optional<int64_t> getStorageBytes(const Scheme &scheme,
                                       ArrayRef<int64_t> shape);

} // namespace mlir::qnt

#endif // QNT_FORMAT_STORAGE_H
