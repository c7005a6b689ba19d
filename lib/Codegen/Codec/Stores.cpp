//===- Stores.cpp - Extracting codes from units, and packing them ---------===//

#include "qnt/Codegen/Codec/Views.h"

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
      units(extents, unitExtents) {}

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

/// The code in slot `slots` of each unit, in `i32` lanes.
static Expr extract(Expr units, Expr slots, const Scheme &scheme) {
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

/// Gives each field of `bits` bits a byte, by halving fields again and again.
static Expr spreadFields(Expr units, unsigned bits) {
  Emitter &e = units.getEmitter();
  Expr bytes = units.bitcast(e.i8);
  for (unsigned width = 4; width >= bits; width /= 2) {
    Expr pairs = bytes.toUnsigned(e.i16);
    int64_t mask = ((1 << width) - 1) * 0x0101;
    bytes = ((pairs | pairs << (8 - width)) & mask).bitcast(e.i8);
  }
  return bytes;
}

Expr CodeView::load(const Run &run, Type laneType) const {
  Emitter &e = run.count.getEmitter();
  const ValueInfo &info = scheme.getValueInfo();
  Pointer first = data + units.find(run.position);
  int64_t lanes = run.lanes, width = getUnitWidth();

  if (!scheme.isPacked()) {
    Expr bytes = extendBytes(first.load(lanes, run.count), info);
    return info.isSignedInteger() ? bytes.to(laneType)
                                  : bytes.toUnsigned(laneType);
  }
  Expr slot =
      (run.position.end()[scheme.packedAxis] % scheme.getValuesPerUnit())
          .to(e.i32);
  if (width == 1)
    return extract(first.load(lanes, run.count), slot, scheme).to(laneType);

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
    return extract(repeated, slots, scheme).to(laneType);
  }
  Expr slots = e.iota(lanes) + slot;
  if (width % lanes == 0 && run.alignment % lanes == 0)
    return extract(first.load(), slots, scheme).to(laneType);
  Expr loaded = first.gather(slots / width, e.firstLanes(lanes, run.count));
  return extract(loaded, slots % width, scheme).to(laneType);
}

Expr qnt::packFields(Expr codes, unsigned bits, Type unit) {
  Emitter &e = codes.getEmitter();
  int64_t mask = (1 << bits) - 1;
  if (e.target.hasByteLanes && llvm::isPowerOf2_32(bits)) {
    Expr bytes = codes.to(e.i8) & mask;
    for (; bits < 8; bits *= 2) {
      Expr pairs = bytes.bitcast(e.i16);
      bytes = (pairs | pairs >> (8 - bits)).to(e.i8);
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

static Expr packTrits(Expr codes) {
  Emitter &e = codes.getEmitter();
  int64_t count = codes.lanes() / tritsPerByte;
  codes = codes.to(e.i32);
  Expr packed = e.constant(e.i32, zeroTrits);
  for (int64_t slot : llvm::seq(tritsPerByte))
    packed =
        packed + codes.slice(slot, count, tritsPerByte) * getPowerOfThree(slot);
  return packed.to(e.i8);
}

void CodeView::store(const Run &run,
                     function_ref<Expr(const Run &)> getCodes) const {
  Emitter &e = run.count.getEmitter();
  Type unit = data.getElementType();
  Pointer first = data + units.find(run.position);
  if (!scheme.isPacked())
    return first.store(getCodes(run).to(unit), run.count);

  unsigned bits = scheme.getValueInfo().bits;
  bool isBase3 = scheme.store == StoreKind::PackedBase3;
  if (int64_t width = getUnitWidth(); width > 1) {
    assert(run.lanes % width == 0 && run.alignment % width == 0);
    Expr codes = run.fillTail(getCodes(run), 0);
    return first.store(isBase3 ? packTrits(codes)
                               : packFields(codes, bits, unit),
                       ceilDiv(run.count, width));
  }

  size_t axis = run.position.size() + scheme.packedAxis;
  Expr slots = min(units.extents[axis] - run.position[axis], unitExtents[axis]);
  // The second value that is carried is the slot's weight in base 3.
  Exprs initial = {e.constant(e.i32, isBase3 ? zeroTrits : 0, run.lanes),
                   e.constant(e.i32, 1)};
  Exprs packed = e.loop(0, slots, 1, initial, [&](Expr slot, Exprs sofar) {
    Run line = run;
    line.position[axis] = run.position[axis] + slot;
    Expr codes = getCodes(line).to(e.i32);
    Expr term = isBase3 ? codes * sofar[1]
                        : (codes & ((1 << bits) - 1)) << slot.to(e.i32) * bits;
    return Exprs{sofar[0] + term, sofar[1] * 3};
  });
  first.store(packed[0].to(unit), run.count);
}
