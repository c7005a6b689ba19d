//===- Stores.cpp - Extracting codes from units, and packing them ---------===//

#include "Views.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t tritsPerByte = 5;
/// Five codes of 0, each stored as 1.
static constexpr int64_t zeroTrits = 1 + 3 + 9 + 27 + 81;

static int64_t getPowerOfThree(int64_t exponent) {
  return exponent == 0 ? 1 : 3 * getPowerOfThree(exponent - 1);
}

CodeView::CodeView(Emitter &e, Value buffer, const Scheme &scheme,
                   ArrayRef<Expr> extents)
    : data(getPointer(e, buffer)), scheme(scheme),
      unitExtents(scheme.getUnitExtents(extents.size())),
      units(extents, unitExtents) {
  if (scheme.crossesWords())
    wordCount = ceilDiv(
        extents.end()[scheme.packedAxis] * scheme.getValueInfo().bits, 32);
}

/// Trit `slots` of bytes in `i32` lanes. For a byte, multiplying by a rounded
/// up reciprocal divides exactly.
static Expr extractTrits(Expr bytes, Expr slots) {
  auto getReciprocal = [](int64_t slot) {
    return llvm::divideCeilSigned(1 << 16, getPowerOfThree(slot));
  };
  Expr reciprocal = slots * 0 + getReciprocal(0);
  for (int64_t slot = 1; slot < tritsPerByte; ++slot)
    reciprocal = select(equal(slots, slot), getReciprocal(slot), reciprocal);
  Expr shifted = (bytes * reciprocal) >> 16;
  return shifted - ((shifted * getReciprocal(1)) >> 16) * 3 - 1;
}

Expr qnt::extractCodes(Expr units, Expr slots, const Scheme &scheme) {
  units = units.toUnsigned(slots.getElementType());
  if (scheme.store == StoreKind::PackedBase3)
    return extractTrits(units, slots);
  int64_t bits = scheme.getValueInfo().bits;
  if (scheme.getValueInfo().isSignedInteger())
    return (units << (32 - bits - slots * bits)).shiftRightSigned(32 - bits);
  return (units >> slots * bits) & ((1 << bits) - 1);
}

/// Extends the low bits of byte lanes, which have no arithmetic shift.
static Expr extendBytes(Expr bytes, const ValueInfo &info) {
  if (info.bits == 8)
    return bytes;
  int64_t sign = info.isSignedInteger() ? 1 << (info.bits - 1) : 0;
  return ((bytes & ((1 << info.bits) - 1)) ^ sign) - sign;
}

/// Gives each field of `bits` bits a byte. Each byte widens to hold its fields,
/// which then move apart by halves.
static Expr spreadFields(Expr units, unsigned bits) {
  Emitter &e = units.getEmitter();
  Expr spread = units.bitcast(e.i8).toUnsigned(e.getIntegerType(64 / bits));
  for (unsigned fields = 4 / bits; fields > 0; fields /= 2)
    spread = spread | spread << fields * (8 - bits);
  return spread.bitcast(e.i8);
}

Expr CodeView::load(const Run &run, Type laneType) const {
  Emitter &e = run.count.getEmitter();
  const ValueInfo &info = scheme.getValueInfo();
  Pointer first = data + units.find(run.position);
  int64_t lanes = run.lanes, width = getUnitWidth();

  auto narrow = [&](Expr codes) {
    return laneType == e.i8
               ? e.target.narrowToBytes(codes, info.isSignedInteger())
               : codes;
  };

  if (scheme.crossesWords())
    return narrow(loadFromStream(run));
  if (!scheme.isPacked()) {
    Expr bytes = extendBytes(first.load(lanes, run.count), info);
    return info.isSignedInteger() ? bytes.to(laneType)
                                  : bytes.toUnsigned(laneType);
  }
  Expr slot =
      (run.position.end()[scheme.packedAxis] % scheme.getValuesPerUnit())
          .to(e.i32);
  if (width == 1)
    return narrow(extractCodes(first.load(lanes, run.count), slot, scheme));

  if (lanes % width == 0 && run.alignment % width == 0) {
    Expr loaded = first.load(lanes / width, ceilDiv(run.count, width));
    if (laneType == e.i8 && e.target.hasByteLanes && llvm::isPowerOf2_64(width))
      return extendBytes(spreadFields(loaded, info.bits), info);
    // Lanes that are wider than the unit take several units at a time.
    int64_t joined =
        scheme.store == StoreKind::PackedNative && lanes % 8 == 0 ? 8 : width;
    if (joined != width)
      loaded = loaded.bitcast(e.i32);
    Expr repeated = loaded.toUnsigned(e.i32).shuffle(
        lanes, [&](int64_t i) { return i / joined; });
    Expr slots =
        e.integers(e.i32, lanes, [&](int64_t i) { return i % joined; });
    return narrow(extractCodes(repeated, slots, scheme));
  }
  if (width == 5 && run.columnModFive) {
    int64_t skipped = *run.columnModFive;
    int64_t touched =
        llvm::PowerOf2Ceil(llvm::divideCeil(skipped + lanes, width));
    Expr left = units.counts.back() - run.getColumn() / width;
    Expr repeated =
        first.load(touched, left)
            .toUnsigned(e.i32)
            .shuffle(lanes, [&](int64_t i) { return (skipped + i) / width; });
    Expr slots = e.integers(e.i32, lanes,
                            [&](int64_t i) { return (skipped + i) % width; });
    return narrow(extractCodes(repeated, slots, scheme));
  }
  Expr slots = e.iota(lanes) + slot;
  if (width % lanes == 0 && run.alignment % lanes == 0)
    return narrow(extractCodes(first.load(), slots, scheme));
  Expr loaded = first.gather(slots / width, e.firstLanes(lanes, run.count));
  return narrow(extractCodes(loaded, slots % width, scheme));
}

Expr CodeView::gather(ArrayRef<Expr> position) const {
  if (scheme.crossesWords())
    return gatherFromStream(position);
  Emitter &e = position.front().getEmitter();
  Expr slots = position.end()[scheme.packedAxis] % scheme.getValuesPerUnit();
  return extractCodes(data.gather(units.find(position)), slots.to(e.i32),
                      scheme);
}

Expr qnt::packFields(Expr codes, unsigned bits, Type unit) {
  Emitter &e = codes.getEmitter();
  int64_t mask = (1 << bits) - 1;
  if (e.target.hasByteLanes && llvm::isPowerOf2_32(bits)) {
    Expr bytes = codes.to(e.i8) & mask;
    for (; bits < 8; bits *= 2) {
      Expr joined = e.target.joinPairs(bytes, 1 << bits);
      if (bits < 4) {
        bits *= 2;
        joined = e.target.joinPairs(joined, 1 << bits);
      }
      bytes = joined.to(e.i8);
    }
    return bytes.bitcast(unit);
  }
  int64_t width = unit.getIntOrFloatBitWidth() / bits;
  int64_t count = codes.lanes() / width;
  codes = codes.to(e.i32) & mask;
  Expr packed = codes.slice(0, count, width);
  for (int64_t slot = 1; slot < width; ++slot)
    packed = packed | codes.slice(slot, count, width) << slot * bits;
  return packed.to(unit);
}

/// The digits of five consecutive parts, in base `radix`, as a vector of `i32`
/// for every four bytes of a part.
static Exprs packFives(ArrayRef<Expr> parts, int64_t radix) {
  Emitter &e = parts[0].getEmitter();
  int64_t lanes = parts[0].lanes() / 4;
  if (lanes < 4 || !e.target.hasByteLanes) {
    Expr digits = concat(parts).toUnsigned(e.i32);
    int64_t count = parts[0].lanes();
    Expr packed = digits.slice(4, count, 5);
    for (int64_t slot = 3; slot >= 0; --slot)
      packed = packed * radix + digits.slice(slot, count, 5);
    return {packed};
  }
  // Bytes move cheaply only within 16 of them. Four units take 20, which come
  // as two windows that overlap.
  Exprs results;
  for (int64_t index : llvm::seq(4)) {
    auto getWindows = [&](int64_t skipped) {
      auto pick = [&](int64_t i) {
        return index * lanes / 4 + i / 4 * 5 + i % 4 + skipped;
      };
      return parts[index]
          .bitcast(e.i32)
          .shuffle(lanes, pick, parts[index + 1].bitcast(e.i32))
          .bitcast(e.i8);
    };
    Expr low = getWindows(0), high = getWindows(1);
    Expr firstFour = low.shuffle(
        4 * lanes,
        [&](int64_t i) {
          int64_t byte = i % 16 / 4 * 5 + i % 4;
          return i / 16 * 16 + (byte < 16 ? byte : 4 * lanes + byte - 4);
        },
        high);
    Expr fifth = high.shuffle(
        4 * lanes,
        [&](int64_t i) {
          return i % 4 ? 4 * lanes : i / 16 * 16 + i % 16 / 4 * 5;
        },
        e.constant(e.i8, 0, 4 * lanes));
    int64_t square = radix * radix;
    results.push_back(
        e.target.joinPairs(e.target.joinPairs(firstFour, radix), square) +
        fifth.bitcast(e.i32) * (square * square));
  }
  return results;
}

void CodeView::store(const Run &run,
                     function_ref<Expr(const Run &)> getCodes) const {
  Emitter &e = run.count.getEmitter();
  const ValueInfo &info = scheme.getValueInfo();
  Type unit = data.getElementType();
  Pointer first = data + units.find(run.position);
  int64_t width = getUnitWidth();
  bool isBase3 = scheme.store == StoreKind::PackedBase3;

  // The codes of each part of a run, and zeros for elements that don't exist.
  auto getParts = [&](const Run &whole) {
    Exprs parts;
    for (int64_t index : llvm::seq(whole.countParts())) {
      Run part = whole.getPart(index);
      Type laneType = e.target.hasByteLanes ? e.i8 : e.i32;
      auto get = [&] {
        Expr codes = getCodes(part);
        codes = laneType == e.i8
                    ? e.target.narrowToBytes(codes, info.isSignedInteger())
                    : codes.to(laneType);
        return width > 1 ? part.fillTail(codes, 0) : codes;
      };
      parts.push_back(index == 0 ? get() : e.choose(part.count > 0, get, [&] {
        return e.constant(laneType, 0, part.lanes);
      }));
    }
    return parts;
  };
  if (!scheme.isPacked()) {
    for (auto [index, codes] : llvm::enumerate(getParts(run)))
      (first + index * codes.lanes())
          .store(codes.to(unit), run.getPart(index).count);
    return;
  }

  if (scheme.crossesWords() && width > 1)
    return storeToStream(run, concat(getParts(run)));
  if (scheme.crossesWords())
    return storeToOuterStream(
        run, [&](const Run &line) { return concat(getParts(line)); });

  unsigned bits = info.bits;
  if (width > 1) {
    assert(run.lanes % width == 0 && run.alignment % width == 0);
    Exprs parts = getParts(run), packed;
    if (width == 5) {
      for (Expr &part : parts)
        part = isBase3 ? part + 1 : part & ((1 << bits) - 1);
      packed = packFives(parts, isBase3 ? 3 : 1 << bits);
      if (isBase3)
        packed = {e.target.narrowToBytes(concat(packed), /*isSigned=*/false)};
    } else {
      // Units of ten values straddle the parts.
      packed = {packFields(concat(parts), bits, unit)};
    }
    Expr count = ceilDiv(run.count, width);
    for (auto [index, vector] : llvm::enumerate(packed))
      (first + index * vector.lanes())
          .store(vector, count - index * vector.lanes());
    return;
  }

  size_t axis = run.position.size() + scheme.packedAxis;
  Expr slots = min(units.extents[axis] - run.position[axis], unitExtents[axis]);
  // The second value that is carried is the slot's weight in base 3.
  Exprs initial = {e.constant(e.i32, isBase3 ? zeroTrits : 0, run.lanes),
                   e.constant(e.i32, 1)};
  Exprs packed = e.loop(0, slots, 1, initial, [&](Expr slot, Exprs sofar) {
    Run line = run;
    line.position[axis] = run.position[axis] + slot;
    Expr codes =
        (line.countParts() == 1 ? getCodes(line) : concat(getParts(line)))
            .to(e.i32);
    Expr term = isBase3 ? codes * sofar[1]
                        : (codes & ((1 << bits) - 1)) << slot.to(e.i32) * bits;
    return Exprs{sofar[0] + term, sofar[1] * 3};
  });
  first.store(packed[0].to(unit), run.count);
}
