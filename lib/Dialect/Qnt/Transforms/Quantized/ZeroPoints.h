//===- ZeroPoints.h - Products of codes that have zero points -------------===//
//
// Integer kernels take activations without zero points. So those leave the sum:
//
//   sum((a - y) * (b - z)) = sum(a * b) - y * sum(b) - z * sum(a) + K * y * z
//
// The terms after the first become the matmul's epilogue.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_ZEROPOINTS_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_ZEROPOINTS_H

#include "Ranges.h"
#include "mlir/IR/Builders.h"

namespace mlir::qnt {

/// The sides are arranged as `Contraction::emit` gives them.
struct CodeProduct {
  /// A float product, in which only the left side's zero points are taken out.
  Value multiplyFloats() const;
  /// A product of integers, whose scales are 1. The `shifts` are null, or more
  /// zero points of rank 0. Unless it `isExact`, a sum of codes that is over
  /// 2^24 is rounded.
  Value multiplyIntegers(std::array<Value, 2> shifts, bool isExact) const;

  ImplicitLocOpBuilder &builder;
  RangeFinder &ranges;
  Value lhs, rhs;
  bool transposes;
  RankedTensorType type;
};

/// Whether no scale or zero point changes along an axis, counted from the end.
bool isUniformAlong(Value quantized, size_t fromEnd);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_ZEROPOINTS_H
