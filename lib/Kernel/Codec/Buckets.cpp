//===- Buckets.cpp - A table's nearest entry, from 16-bit estimates -------===//

#include "Buckets.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

static constexpr int bucketShift = 11, bucketsPerSign = 16;

std::optional<Buckets> Buckets::of(ArrayRef<float> thresholds) {
  if (thresholds.empty() || thresholds.size() >= 16)
    return std::nullopt;
  double largest = std::max(-thresholds.front(), thresholds.back());
  // Times the reciprocal of a well-scaled block's scale, `one` must stay a
  // normal number.
  if (largest < 0x1p-30 || largest > 0x1p30)
    return std::nullopt;
  for (int top = INT16_MAX - 1; top > INT16_MAX / 2; top -= 61) {
    Buckets buckets;
    buckets.one = float(top / largest);
    for (double threshold : thresholds) {
      // Before it is rounded, an estimate differs from the f32 quotient by four
      // roundings, or 2^-7. That must not take it across a half.
      double exact = threshold * buckets.one;
      auto limit = int16_t(std::lround(exact));
      if (std::abs(exact - limit) > 0.5 - 0x1p-6 ||
          (!buckets.limits.empty() &&
           buckets.limits.back() >> bucketShift == limit >> bucketShift))
        break;
      buckets.limits.push_back(limit);
    }
    if (buckets.limits.size() == thresholds.size())
      return buckets;
  }
  return std::nullopt;
}

/// Pairs low and high bytes, in the order that `packLanes` takes.
static Expr unpackLanes(Expr low, Expr high) {
  int64_t count = low.lanes();
  auto pick = [&](int64_t i) {
    return i % 2 * count + i % count / 16 * 16 + i / count * 8 + i % 16 / 2;
  };
  return low.shuffle(2 * count, pick, high).bitcast(low.getEmitter().i16);
}

Buckets::Found Buckets::search(Expr values, Expr reciprocal) const {
  Emitter &e = values.getEmitter();
  const Target &target = e.target;
  // The last bit of this number is worth 1, so adding it rounds.
  Expr magic = e.constant(e.f32, 0x1.8p23);
  Expr sums = multiplyAdd(values, reciprocal * one, magic).bitcast(e.i32);
  Expr estimates = target.packLanes(max(sums, 0) - magic.bitcast(e.i32));
  Expr buckets = target.packLanes(estimates.shiftRightSigned(bucketShift));

  auto lookup = [&](Expr indices, function_ref<int64_t(int)> getEntry) {
    SmallVector<uint8_t, 16> table;
    for (int index : llvm::seq(16))
      table.push_back(getEntry(index));
    return target.lookupBytes(table, indices).bitcast(e.i8);
  };
  // The rank at the start of a bucket, which also numbers the next threshold.
  auto getRanks = [&](int firstBucket) {
    return lookup(buckets & (bucketsPerSign - 1), [&](int index) {
      int start = (firstBucket + index) * (1 << bucketShift);
      return llvm::lower_bound(ArrayRef(limits).drop_back(), start) -
             limits.begin();
    });
  };
  Expr negative = getRanks(-bucketsPerSign);
  Expr ranks = select(buckets < 0, negative, getRanks(0));
  auto getLimits = [&](int shift) {
    return lookup(ranks, [&](size_t rank) {
      return rank < limits.size() ? limits[rank] >> shift : 0;
    });
  };
  Expr low = getLimits(0), next = unpackLanes(low, getLimits(8));
  Expr shortfall = target.packLanes(
      e.intrinsic("llvm.ssub.sat", next.get().getType(), {next, estimates}));
  return {target.orderPackedBytes(ranks - (shortfall < 0).to(e.i8)),
          all(~equal(shortfall, 0))};
}
