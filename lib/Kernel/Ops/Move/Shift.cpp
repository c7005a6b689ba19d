//===- Shift.cpp - Moving codes to other slots of their units -------------===//

#include "Shift.h"

using namespace mlir;
using namespace mlir::qnt;

/// The codes of `first` from `slot` on, then those of `next` before it.
static Expr joinFields(Expr first, Expr next, Expr slot, const Scheme &scheme) {
  Type unit = first.getElementType();
  int64_t bits = scheme.getValueInfo().bits;
  int64_t used = scheme.getValuesPerUnit() * bits, mask = llvm::maxUIntN(used);
  Expr down = slot * bits, up = (used - down) % used;
  return ((first & mask) >> down.to(unit) | next << up.to(unit)) & mask;
}

static Expr joinTrits(Expr first, Expr next, Expr slot) {
  Emitter &e = slot.getEmitter();
  auto pick = [&](ArrayRef<int64_t> bySlot) {
    Expr picked = e.constant(e.i16, bySlot[0]);
    for (size_t i = 1; i < bySlot.size(); ++i)
      picked = select(equal(slot, i), bySlot[i], picked);
    return picked;
  };
  Expr weight = pick({243, 81, 27, 9, 3});
  // 2^15 / 3^slot, rounded up, which divides bytes exactly.
  Expr reciprocal = pick({32768, 10923, 3641, 1214, 405});
  auto divide = [&](Expr bytes) {
    Expr factor = reciprocal.splat(bytes.lanes()).toUnsigned(e.i32);
    return ((bytes + bytes).toUnsigned(e.i32) * factor >> 16).to(e.i16);
  };
  first = first.toUnsigned(e.i16);
  next = next.toUnsigned(e.i16);
  // A byte that is too large for five trits must not carry into another's.
  first = select(first > 242, first - 243, first);
  return e.target.narrowToBytes(
      divide(first) + next * weight - divide(next) * 243, false);
}

void qnt::shiftUnits(Pointer from, Expr slot, Pointer to, Expr count,
                     const Scheme &scheme) {
  Emitter &e = slot.getEmitter();
  Pointer next = from + min(slot, 1);
  // The last vector overlaps the one before, which is faster than a mask.
  auto shiftBy = [&](int64_t lanes) {
    e.loop(0, count, lanes, [&](Expr at) {
      at = min(at, count - lanes);
      Expr first = (from.streaming() + at).load(lanes);
      Expr second = (next + at).load(lanes);
      (to.streaming() + at)
          .store(scheme.store == StoreKind::PackedBase3
                     ? joinTrits(first, second, slot)
                     : joinFields(first, second, slot, scheme));
    });
  };
  int64_t perCacheLine = 64 / getInfo(scheme.getUnitKind()).bytes;
  e.when(
      count >= perCacheLine, [&] { shiftBy(perCacheLine); },
      [&] {
        e.when(
            count >= perCacheLine / 4, [&] { shiftBy(perCacheLine / 4); },
            [&] { shiftBy(1); });
      });
}
