//===- Ranges.h - The values that integers may take -----------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_RANGES_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_RANGES_H

#include "mlir/IR/Value.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace mlir::qnt {

/// Bounds saturate far outside any range that matters here, so sums of a few
/// can't overflow.
struct Interval {
  Interval operator+(Interval other) const {
    return {least + other.least, greatest + other.greatest};
  }
  Interval operator+(int64_t shift) const {
    return *this + Interval{shift, shift};
  }
  Interval operator-() const { return {-greatest, -least}; }
  bool isSingle() const { return least == greatest; }
  /// As signed integers.
  bool fits(unsigned bits) const;
  int64_t getMagnitude() const { return std::max(-least, greatest); }

  int64_t least = 0, greatest = 0;
};

/// Upstream's analysis of ranges stops at tensors. This one follows elements
/// through `linalg` and layout ops, and reads constants.
class RangeFinder {
public:
  /// Of a scalar, or of all elements of a tensor.
  Interval find(Value integers, bool isUnsigned = false);

private:
  ConstantIntRanges get(Value integers);
  std::optional<ConstantIntRanges> infer(Value integers);

  DenseMap<Value, ConstantIntRanges> known;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_RANGES_H
