//===- Storage.h - The plain tensors that hold a quantized one ------------===//

#ifndef QNT_FORMAT_STORAGE_H
#define QNT_FORMAT_STORAGE_H

#include "qnt/Format/Scheme.h"

namespace mlir::qnt {

/// The kernel layout of ternary weights, seen as N rows of K.
///
/// A word holds 16 consecutive weights of one row, the first in the lowest two
/// bits, each as weight + 1. A panel interleaves the words of 16 rows, so that
/// a vector load gives one word a row and no sum crosses lanes:
///
///   codes:  [batch..., ceil(N / 16), ceil(K / 16), 16]  i32
///   scales: [batch..., ceil(N / 16), blocks along K, 16]  f32, as in effect
///
/// Padding holds zero weights. At level `tensor` the scale has rank 0.
struct PanelLayout {
  /// Raised with any change to the above. Other versions are refused.
  static constexpr unsigned version = 1;
  static constexpr int64_t rows = 16;
  static constexpr int64_t wordDepth = 16;
  static constexpr unsigned codeBits = 2;
  static constexpr int codeBias = 1;

  /// Whether K is the logical tensor's last axis, or the one before it.
  bool depthIsLast = true;

  int64_t getRowAxis(int64_t rank) const { return rank - 1 - depthIsLast; }
  int64_t getDepthAxis(int64_t rank) const { return rank - 2 + depthIsLast; }

  /// Where a row's word or scale lies, among `depth` of them for each row. It
  /// serves integers at compile time and generated values alike.
  template <typename Panel, typename Depth, typename Step, typename Row>
  static auto locate(Panel panel, Depth depth, Step step, Row rowInPanel) {
    return (panel * depth + step) * rows + rowInPanel;
  }
};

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
