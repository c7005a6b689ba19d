//===- Fragments.cpp - Words of weights as operands of tensor cores -------===//

#include "Fragments.h"

#include "llvm/ADT/APFloat.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t bothHalves = 0x10001;

static int64_t getBits(double value, ElementKind half) {
  APFloat number(value);
  bool isInexact = false;
  number.convert(half == ElementKind::F16 ? APFloat::IEEEhalf()
                                          : APFloat::BFloat(),
                 APFloat::rmNearestTiesToEven, &isInexact);
  return int64_t(number.bitcastToAPInt().getZExtValue());
}

/// To the left, or to the right if `bits` is negative.
static Expr shift(Expr word, int64_t bits) {
  return bits < 0 ? word >> -bits : word << bits;
}

/// An `f16` is the sum of two `bf16`, of which the lesser has three bits. Its
/// product with a code is exact, so one rounding is left.
bool Fragments::splitsScales() const {
  return operand == ElementKind::BF16 && scheme.scale == ScaleKind::F16 &&
         scheme.isSymmetricInteger() && !scheme.hasGlobal() &&
         layout.field.usedBits < 8;
}

Fragments::Method Fragments::chooseMethod(const MmaPlan &plan) const {
  if (plan.kind == MmaKind::Scaled)
    return Method::Stored;
  if (plan.widensToFp8)
    return Method::Fp8;
  if (getInfo(operand).bytes == 1)
    return Method::Bytes;
  if (terms > 1)
    return Method::Floats;
  const ValueInfo &value = scheme.getValueInfo();
  if (scheme.mode == ModeKind::Lookup)
    return prescales ? Method::Floats : Method::Table;
  // One multiplication in 16 bits must round no more than once.
  ElementKind scale = getElementKind(scheme.scale);
  bool scalesInPairs =
      scale == operand || scale == ElementKind::F8E4M3FN ||
      (scale == ElementKind::F8E8M0FNU && operand == ElementKind::BF16);
  // Block scales under a global one are large enough to overflow `f16`.
  if (scheme.hasGlobal() && operand == ElementKind::F16)
    scalesInPairs =
        scheme.value == ValueKind::E2M1 && scheme.scale == ScaleKind::UE4M3;
  if (prescales && (scheme.hasZeros() || (!scalesInPairs && !splitsScales())))
    return Method::Floats;
  if (scheme.value == ValueKind::E2M1 && operand == ElementKind::F16 &&
      gpu.convertsFp4)
    return Method::Converted;
  if (value.floatKind)
    return getFloatFormat(*value.floatKind).specials ==
                   FloatFormat::Specials::Ieee
               ? Method::Floats
               : Method::Minifloats;
  return layout.field.usedBits <= getFloatFormat(operand).mantissaBits
             ? Method::Integers
             : Method::Floats;
}

Fragments::Fragments(Emitter &e, const GpuTarget &gpu, const Scheme &scheme,
                     const MmaPlan &plan, bool prescales)
    : terms(prescales ? plan.scaledWeightTerms : 1), e(e), gpu(gpu),
      scheme(scheme), operand(plan.operand), layout(scheme, /*kIsLast=*/true),
      prescales(prescales), method(chooseMethod(plan)),
      table(getValueTable(scheme)) {
  const ValueInfo &value = scheme.getValueInfo();
  if (method == Method::Bytes) {
    unit = std::ldexp(1, int(layout.field.usedBits) - 8);
  } else if (plan.foldsExponents) {
    // The greatest value then is near the top of E5M2.
    unit = 0x1p-13;
  } else if (method == Method::Integers && operand == ElementKind::BF16 &&
             layout.field.bits == 4 && !prescales && !scheme.hasZeros() &&
             plan.kind == MmaKind::Warp) {
    unit = 4;
  } else if (method == Method::Table) {
    // Entries are brought well within the range of `f16`.
    float largest =
        std::max(*llvm::max_element(table), -*llvm::min_element(table));
    unit = std::ldexp(1, std::max(std::ilogb(largest) - 8, -126));
  } else if (method == Method::Minifloats && value.floatKind) {
    int bias = getFloatFormat(operand).getBias();
    shortfall =
        std::ldexp(1, bias - getFloatFormat(*value.floatKind).getBias());
    // An E4M3 scale is under 2^9, and so can carry the rest of the range.
    if (prescales && scheme.value == ValueKind::E2M1 &&
        scheme.scale == ScaleKind::UE4M3) {
      folded = std::ldexp(1, bias - 8);
      unit = std::exchange(shortfall, 1) / folded;
    }
  } else if (method == Method::Floats && (table.empty() || table.size() > 16)) {
    codec.emplace(e, scheme);
  }
}

void Fragments::enterKernel(Expr lane, const ParameterView &parameters) {
  if (appliesGlobal())
    global = parameters.loadGlobal();
  if (method != Method::Table && (method != Method::Floats || codec))
    return;
  Expr index = lane.to(e.i32) & (table.size() - 1);
  entry = e.constant(e.f32, table[0]);
  for (size_t code = 1; code < table.size(); ++code)
    entry = select(equal(index, code), table[code], entry);
  if (method == Method::Table)
    entry = gpu.packPair(operand, entry * (1 / unit), entry * (1 / unit));
}

Expr Fragments::lookUpPair(Expr fields) const {
  Expr first = gpu.shuffleIndex(entry, fields);
  return gpu.permuteBytes(first, gpu.shuffleIndex(entry, fields >> 4), 0x5410);
}

void Fragments::shareTable(Pointer shared, Expr thread, int64_t threads) {
  constexpr int64_t lanes = 4, perLine = GpuTarget::warpSize / lanes;
  pairs = shared;
  ownByte = (thread % GpuTarget::warpSize * 4).to(e.i32);
  e.loop(thread, 256 * perLine, threads, [&](Expr item) {
    (shared.as(e.i32) + item * lanes)
        .store(lookUpPair((item / perLine).to(e.i32)).splat(lanes));
  });
}

Expr Fragments::getPair(double value) const {
  return e.constant(e.i32, getBits(value, operand) * bothHalves);
}

Expr Fragments::multiply(Expr pair, Expr factor) const {
  return gpu.fmaPairs(operand, pair, factor, getPair(-0.0));
}

Expr Fragments::decodeScales(Expr stored) const {
  if (scheme.scale == ScaleKind::UE8M0) {
    // Byte 0 is subnormal, and 255 turns from infinity into NaN.
    Expr powers = max(stored.toUnsigned(e.i32) << 23, 1 << 22).bitcast(e.f32);
    return fma(powers, e.constant(e.f32, 0, powers.lanes()), powers);
  }
  if (scheme.scale != ScaleKind::UE4M3 || !gpu.multipliesFp8)
    return decodeFloat(stored, getElementKind(scheme.scale));
  Exprs pairs;
  for (int64_t pair : llvm::seq(stored.lanes() / 2))
    pairs.push_back(gpu.widenFp8(stored.bitcast(e.i16).lane(pair)));
  return decodeFloat(concat(pairs).bitcast(e.i16), ElementKind::F16);
}

SmallVector<Parameters, 4> Fragments::prepare(Expr scales, Expr zeros) const {
  Expr floats = global ? decodeScales(scales) * global : decodeScales(scales);
  zeros = zeros ? decodeZero(zeros, scheme) : zeros;
  SmallVector<Parameters, 4> prepared;
  for (int64_t column : llvm::seq(scales.lanes())) {
    Expr scale = floats.lane(column), zero = zeros ? zeros.lane(column) : zeros;
    // A zero point becomes an offset.
    if (scheme.mode == ModeKind::ZeroPoint)
      zero = zero * scale * -1.0;
    if (prescales && method != Method::Floats) {
      if (getElementKind(scheme.scale) == operand && folded == 1) {
        Expr both = scales.bitcast(e.i32).lane(column / 2);
        scale = gpu.permuteBytes(both, both, column % 2 ? 0x3232 : 0x1010);
      } else if (splitsScales()) {
        Expr bits = scale.bitcast(e.i32);
        Expr rest = (scale - (bits & 0xFFFF0000).bitcast(e.f32)).bitcast(e.i32);
        scale = gpu.permuteBytes(bits, bits, 0x3232);
        zero = gpu.permuteBytes(rest, rest, 0x3232);
      } else {
        scale = folded == 1 ? scale : scale * folded;
        scale = gpu.packPair(operand, scale, scale);
      }
    }
    prepared.push_back({scale, zero});
  }
  return prepared;
}

Exprs Fragments::decodeBytes(Expr word) const {
  // From biased fields to two's complement.
  if (scheme.isTernary())
    word = ~word & ((~word << 1) | 0x55555555);
  else
    word = word ^ layout.getZeroWord();
  auto bits = int64_t(layout.field.usedBits);
  Exprs slices;
  for (int64_t at = 0; at < 8; at += layout.field.bits)
    slices.push_back((word << (8 - bits - at)) &
                     (0xFF00 >> bits & 0xFF) * int64_t(0x01010101));
  return slices;
}

Expr Fragments::decodeBytesAt(Expr word, Expr field) const {
  if (layout.field.bits == 8)
    return decodeBytes(word)[0];
  if (layout.field.bits == 4) {
    Expr both = gpu.permuteBytes(word << 4, word, field / 2 * 0x1111 + 0x5140);
    return ((both & 0xF0F0F0F0) ^ (layout.getZeroWord() & 0xF0F0F0F0))
           << (4 - layout.field.usedBits);
  }
  // Each field gets a nibble, and picks its byte from a table of four.
  Expr zero = e.constant(e.i32, 0);
  Expr fields = gpu.permuteBytes(word, zero, field / 4 + 0x4440);
  fields = (fields | fields << 4) & 0x0F0F;
  return gpu.permuteBytes(e.constant(e.i32, listBytes(0)), zero,
                          (fields | fields << 2) & 0x3333);
}

int64_t Fragments::listBytes(int64_t first) const {
  int64_t bytes = 0;
  for (int64_t index : llvm::seq(4)) {
    int64_t field = first + index;
    double value =
        (table.empty() ? double(field - layout.field.bias) : table[field]) /
        unit;
    // E5M2 is the upper byte of an `f16`. Fields of 4 bits get their signs
    // later.
    int64_t byte =
        method == Method::Bytes
            ? int64_t(value)
            : getBits(layout.field.bits == 4 ? std::abs(value) : value,
                      ElementKind::F16) >>
                  8;
    bytes |= (byte & 0xFF) << (8 * index);
  }
  return bytes;
}

SmallVector<Parameters, 8>
Fragments::foldExponents(ArrayRef<Expr> scales) const {
  // Any further down, the least value would be subnormal.
  constexpr int64_t furthest = 26;
  Expr greatest = scales[0].toUnsigned(e.i32);
  for (Expr block : scales.drop_front())
    greatest = max(greatest, block.toUnsigned(e.i32));
  Expr common = decodeScales(greatest);
  SmallVector<Parameters, 8> prepared;
  for (Expr block : scales) {
    for (int64_t column : llvm::seq(block.lanes())) {
      Expr down = (greatest - block.toUnsigned(e.i32)).lane(column);
      Expr bytes = concat(
          {listBytes(0) - down * 0x04040400, listBytes(4) - down * 0x04040404});
      prepared.push_back(
          {common.lane(column), select(down <= furthest, bytes, 0)});
    }
  }
  return prepared;
}

Parameters Fragments::unfold(Expr stored) const {
  // 0, 0.5, 1, 1.5, 2, 3, 4 and 6 in E4M3.
  return {
      decodeScales(stored) * (1 / unit),
      concat({e.constant(e.i32, 0x3C383000), e.constant(e.i32, 0x4C484440)})};
}

/// A nibble with its top bit set picks the sign of a byte, which here is 0.
Expr Fragments::decodeFp8At(Expr word, Expr field, Expr magnitudes) const {
  Expr nibbles = word >> field * 4;
  Expr tops = gpu.permuteBytes(word << 4, word, field / 2 * 0x1111 + 0x5140);
  auto pick = [&](int64_t first, Expr selector) {
    return gpu.permuteBytes(e.constant(e.i32, listBytes(first)),
                            e.constant(e.i32, listBytes(first + 4)), selector);
  };
  if (table.empty())
    return gpu.maskAndSet(~tops, 0x80808080,
                          pick(0, nibbles) | pick(8, nibbles ^ 0x8888));
  return gpu.maskAndSet(tops, 0x80808080,
                        magnitudes ? gpu.permuteBytes(magnitudes.lane(0),
                                                      magnitudes.lane(1),
                                                      nibbles & 0x7777)
                                   : pick(0, nibbles & 0x7777));
}

/// The NaN of E4M3 is in the layout's scales.
Expr Fragments::decodeMinifloats(Expr word, int64_t pair) const {
  const ValueInfo &value = scheme.getValueInfo();
  int64_t at = pair * layout.field.bits, signAt = value.bits - 1;
  int64_t up = getFloatFormat(operand).mantissaBits -
               getFloatFormat(value.floatKind.value_or(operand)).mantissaBits;
  int64_t magnitude = ((1 << signAt) - 1) << up, sign = 0x8000;
  // Where a field's two copies don't meet, one multiplication makes both.
  if (up + value.bits <= 15 - signAt) {
    int64_t within = at % 8;
    Expr fields =
        (word >> (at - within)) & (((2 << signAt) - 1) << within) * bothHalves;
    return (fields * ((1 << (up - within)) + (1 << (15 - signAt - within)))) &
           (magnitude | sign) * bothHalves;
  }
  return (shift(word, up - at) & magnitude * bothHalves) |
         (shift(word, 15 - signAt - at) & sign * bothHalves);
}

Exprs Fragments::decodeTable(Expr word) const {
  Exprs found;
  for (int64_t at = 0; at < 32; at += 8) {
    if (!pairs) {
      found.push_back(lookUpPair(word >> at));
      continue;
    }
    Expr line = gpu.maskAndSet(shift(word, 7 - at), 0xFF << 7, ownByte);
    found.push_back((pairs + line.toUnsigned(e.i64)).as(e.i32).load());
  }
  return found;
}

Expr Fragments::decodeField(Expr word, int64_t field) const {
  auto bits = int64_t(layout.field.bits);
  if (!codec)
    return gpu.shuffleIndex(entry, word >> field * bits);
  if (scheme.getValueInfo().isFloat() || scheme.mode == ModeKind::Lookup)
    return codec->decodeUnscaled(layout.field.extract(word, field));
  // In a mantissa, a field is worth its value wherever the exponent suits it.
  int64_t at = field * bits, within = at % 16;
  auto power = float(1 << (23 - within));
  Expr biased =
      gpu.maskAndSet(word >> (at - within), ((1 << bits) - 1) << within,
                     e.constant(e.i32, llvm::bit_cast<int32_t>(power)));
  return biased.bitcast(e.f32) - (power + float(layout.field.bias));
}

Expr Fragments::decodePair(Expr word, int64_t index, Parameters prepared,
                           int64_t term) const {
  auto dequantize = [&](int64_t field) {
    Expr value = decodeField(word, field);
    if (!prescales)
      return value;
    return prepared.zero ? fma(value, prepared.scale, prepared.zero)
                         : value * prepared.scale;
  };
  if (method == Method::Floats) {
    Expr first = dequantize(2 * index), second = dequantize(2 * index + 1);
    Expr pair = gpu.packPair(operand, first, second);
    for (; term > 0; --term) {
      first = first - (pair << 16).bitcast(e.f32);
      second = second - (pair & 0xFFFF0000).bitcast(e.f32);
      pair = gpu.packPair(operand, first, second);
    }
    return pair;
  }
  Expr pair;
  if (method == Method::Integers && unit == 4) {
    // A byte's upper nibble needs no shift: as `bf16`, it is worth n * 2^-129.
    Expr bytes = word >> index / 2 * 8;
    pair =
        index % 2
            ? gpu.fmaPairs(operand, bytes & 0xF0 * bothHalves, getPair(0x1p127),
                           getPair(-layout.field.bias / unit))
            : gpu.fmaPairs(operand,
                           gpu.maskAndSet(bytes, 0xF * bothHalves, getPair(32)),
                           getOnes(), getPair(-32 - layout.field.bias / unit));
  } else if (method == Method::Integers) {
    int power = 1 << getFloatFormat(operand).mantissaBits;
    Expr biased = gpu.maskAndSet(word >> index * layout.field.bits,
                                 ((1 << layout.field.bits) - 1) * bothHalves,
                                 getPair(power));
    pair = gpu.fmaPairs(operand, biased, getOnes(),
                        getPair(-power - layout.field.bias));
  } else {
    pair = decodeMinifloats(word, index);
    pair = shortfall == 1 ? pair : multiply(pair, getPair(shortfall));
  }
  if (prescales && splitsScales())
    return gpu.fmaPairs(operand, pair, prepared.scale,
                        multiply(pair, prepared.zero));
  return prescales ? multiply(pair, prepared.scale) : pair;
}

Exprs Fragments::decode(Expr word, Parameters prepared, int64_t term) const {
  if (method == Method::Stored)
    return {word};
  if (method == Method::Bytes)
    return decodeBytes(word);
  if (method == Method::Table)
    return decodeTable(word);
  if (method == Method::Converted) {
    Exprs pairs = gpu.widenFp4(word);
    for (Expr &pair : pairs)
      pair = prescales ? multiply(pair, prepared.scale) : pair;
    return pairs;
  }
  Exprs pairs;
  for (int64_t index : llvm::seq(layout.kPerWord / 2))
    pairs.push_back(decodePair(word, index, prepared, term));
  return pairs;
}

Expr Fragments::decodeAt(Expr word, Expr field, Parameters prepared,
                         int64_t term) const {
  auto bits = int64_t(layout.field.bits);
  if (method == Method::Fp8 && bits == 4)
    return decodeFp8At(word, field, prepared.zero);
  if (method == Method::Bytes || method == Method::Fp8)
    return decodeBytesAt(word, field);
  Expr fields = word >> field * bits, zero = e.constant(e.i32, 0);
  if (method == Method::Table)
    return lookUpPair(fields);
  if (method == Method::Floats)
    return decodePair(fields, 0, prepared, term);
  // The other methods want one field in each half.
  if (bits == 8)
    return decodePair(gpu.permuteBytes(word, zero, field * 0x101 + 0x4140), 0,
                      prepared);
  fields = bits == 4 ? gpu.permuteBytes(word, zero, field / 2 + 0x4440)
                     : fields & 0xF;
  return decodePair(fields * (1 + (1 << (16 - bits))), 0, prepared);
}

Exprs Fragments::arrange(Expr words) const {
  int64_t group = layout.kPerWord * getInfo(operand).bytes / 4;
  Exprs arranged;
  auto pick = [&](Expr low, Expr high, std::array<int64_t, 2> selectors) {
    return Exprs{gpu.permuteBytes(low, high, selectors[0]),
                 gpu.permuteBytes(low, high, selectors[1])};
  };
  constexpr std::array<int64_t, 2> halves = {0x5410, 0x7632},
                                   bytes = {0x5140, 0x7362};
  for (int64_t first = 0; first < words.lanes(); first += group) {
    auto get = [&](int64_t index) { return words.lane(first + index); };
    if (method == Method::Integers || method == Method::Minifloats) {
      // A pair is one field from each half of a word.
      for (int64_t index : llvm::seq(group / 2))
        arranged.append(pick(get(index), get(index + group / 2), halves));
    } else if (method == Method::Bytes && group == 2) {
      arranged.append(pick(get(0), get(1), {0x6420, 0x7531}));
    } else if (method == Method::Bytes && group == 4) {
      Exprs low = pick(get(0), get(1), bytes),
            high = pick(get(2), get(3), bytes);
      arranged.append(pick(low[0], high[0], halves));
      arranged.append(pick(low[1], high[1], halves));
    } else {
      for (int64_t index : llvm::seq(group))
        arranged.push_back(get(index));
    }
  }
  return arranged;
}

/// A word's worth is transposed, as a matrix with a line for each part of an
/// operand's register.
Expr Fragments::findPlace(Expr k) const {
  if (method != Method::Integers && method != Method::Minifloats &&
      method != Method::Bytes)
    return k;
  int64_t parts = 4 / getInfo(operand).bytes, each = layout.kPerWord / parts;
  Expr within = k % layout.kPerWord;
  return k - within + within % each * parts + within / each;
}

void Fragments::storeArranged(Expr words, Pointer line, Expr k) const {
  Expr values = words.bitcast(line.getElementType());
  if (values.lanes() >= layout.kPerWord)
    return (line + k).as(e.i32).store(concat(arrange(words)));
  for (int64_t lane : llvm::seq(values.lanes()))
    (line + findPlace(k + lane)).store(values.lane(lane));
}
