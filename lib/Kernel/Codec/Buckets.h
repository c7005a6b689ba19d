//===- Buckets.h - A table's nearest entry, from 16-bit estimates ---------===//
//
// A quotient is estimated in 16-bit fixed point. Its top five bits name a
// bucket, which holds at most one of the thresholds between entries. Comparing
// with that one settles the entry, unless the estimate equals it.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_CODEC_BUCKETS_H
#define QNT_LIB_KERNEL_CODEC_BUCKETS_H

#include "Kernel/Target/Target.h"

namespace mlir::qnt {

class Buckets {
public:
  /// Nothing if the ascending thresholds are too many, or too close.
  static std::optional<Buckets> of(ArrayRef<float> thresholds);

  struct Found {
    /// How many thresholds each quotient reaches, in `i8` lanes.
    Expr ranks;
    /// Whether all of those are right.
    Expr areCertain;
  };
  /// For four registers of values of a well-scaled block.
  Found search(Expr values, Expr reciprocal) const;

private:
  /// The fixed-point form of 1, and of each threshold.
  float one = 0;
  SmallVector<int16_t, 16> limits;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CODEC_BUCKETS_H
