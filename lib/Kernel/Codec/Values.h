//===- Values.h - Between codes and the floats they stand for -------------===//

#ifndef QNT_LIB_KERNEL_CODEC_VALUES_H
#define QNT_LIB_KERNEL_CODEC_VALUES_H

#include "Buckets.h"
#include "Floats.h"

namespace mlir::qnt {

/// What codes are relative to, in `f32`: a scalar, or one for each lane.
struct Parameters {
  /// The scale in effect.
  Expr scale;
  /// The zero point or the offset, if the mode has one.
  Expr zero;
  /// Set only for blocks that are *well scaled*: their values are finite, and
  /// they and their scale are far from the ends of `f32`. It is 1 / scale,
  /// rounded.
  Expr reciprocal = {};
};

/// From its stored form.
Expr decodeZero(Expr zero, const Scheme &scheme);

/// Constant floats that a kernel indexes, in registers or in memory.
class FloatTable {
public:
  FloatTable() = default;
  /// Must be made outside the kernel.
  FloatTable(Emitter &e, ArrayRef<float> entries);

  /// Indices are `i32`, and within the table.
  Expr lookup(Expr indices) const;

private:
  SmallVector<float, 0> entries;
  Pointer memory;
  Value tensor;
};

/// A code is an `i32`: a signed integer, or the bits of a float.
class ValueCodec {
public:
  /// Must be made outside the kernel.
  ValueCodec(Emitter &e, const Scheme &scheme);

  /// May give `i8` lanes, where that is cheaper.
  Expr encode(Expr values, Parameters parameters, Rounding rounding) const;
  /// What a code stands for before scales and zeros apply.
  Expr decodeUnscaled(Expr codes) const;
  Expr applyParameters(Expr unscaled, Parameters parameters) const;
  Expr decode(Expr codes, Parameters parameters) const {
    return applyParameters(decodeUnscaled(codes), parameters);
  }

private:
  Expr divide(Expr values, Parameters wellScaled) const;
  Expr findNearestEntry(Expr values) const;

  const Scheme &scheme;
  /// The value of each code, where looking it up beats computing it.
  std::optional<FloatTable> decoded;
  /// For mode `lookup`: each level of a binary search over the sorted entries,
  /// and their codes unless the table is already in that order.
  SmallVector<FloatTable, 0> thresholds;
  std::optional<FloatTable> sortedCodes;
  /// A faster search that settles nearly all values.
  std::optional<Buckets> buckets;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CODEC_VALUES_H
