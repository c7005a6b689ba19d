//===- Floats.cpp - Between f32 and the bits of other floats --------------===//

#include "Floats.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

static constexpr int f32Mantissa = 23, f32Bias = 127;
static constexpr int64_t f32Sign = 0x80000000, f32Infinity = 0x7F800000,
                         f32Nan = 0x7FC00000;

static unsigned getSignShift(const FloatFormat &format) {
  return 31 - format.exponentBits - format.mantissaBits;
}

Type qnt::getMemoryType(Emitter &e, ElementKind kind) {
  if (kind == ElementKind::F32 || kind == ElementKind::F64)
    return kind == ElementKind::F32 ? e.f32 : e.f64;
  return e.getIntegerType(8 * getInfo(kind).bytes);
}

Expr qnt::getMagnitudeBits(Expr value) {
  return value.bitcast(value.getEmitter().i32) & (f32Sign - 1);
}

/// Moves the fields into those of an `f16`, whose conversion deals with
/// subnormals, and corrects the bias.
static Expr decodeThroughF16(Expr bits, const FloatFormat &format) {
  Emitter &e = bits.getEmitter();
  const FloatFormat &half = getFloatFormat(ElementKind::F16);
  unsigned gap = half.exponentBits - format.exponentBits;
  unsigned shift = half.mantissaBits - format.mantissaBits;
  int64_t magnitude = int64_t(format.getSignBit() - 1) << shift;
  Expr fields =
      (bits.toUnsigned(e.i16) << (shift + gap)).shiftRightSigned(gap) &
      (half.getSignBit() | magnitude);
  if (format.specials == FloatFormat::Specials::NanOnly)
    fields = select(equal(fields & magnitude, magnitude), -1, fields);
  return fields.bitcast(e.getF16Type()).to(e.f32) *
         std::ldexp(1, half.getBias() - format.getBias());
}

Expr qnt::decodeFloat(Expr bits, ElementKind kind) {
  Emitter &e = bits.getEmitter();
  if (kind == ElementKind::F32)
    return bits;
  if (kind == ElementKind::F16 && (e.target.convertsF16 || e.target.isPortable))
    return bits.to(e.i16).bitcast(e.getF16Type()).to(e.f32);
  if (kind == ElementKind::BF16 && e.target.isPortable)
    return bits.to(e.i16).bitcast(e.getBF16Type()).to(e.f32);
  const FloatFormat &format = getFloatFormat(kind);
  if (e.target.convertsF16 && format.exponentBits <= 5)
    return decodeThroughF16(bits, format);
  bits = bits.toUnsigned(e.i32);
  if (kind == ElementKind::BF16)
    return (bits << 16).bitcast(e.f32);

  Expr magnitude = bits & (format.getSignBit() - 1);
  unsigned shift = f32Mantissa - format.mantissaBits;
  Expr result = (magnitude << shift) +
                (int64_t(f32Bias - format.getBias()) << f32Mantissa);
  if (format.isExponentOnly()) {
    result = max(result, 1 << (f32Mantissa - 1));
  } else {
    double step =
        std::ldexp(1, format.getMinExponent() - int(format.mantissaBits));
    Expr subnormal = (magnitude.to(e.f32) * step).bitcast(e.i32);
    result = select(magnitude < (1 << format.mantissaBits), subnormal, result);
  }
  if (format.specials == FloatFormat::Specials::Ieee)
    result = select(magnitude > format.getLargestBits(), result | f32Infinity,
                    result);
  if (format.specials == FloatFormat::Specials::NanOnly)
    result = select(magnitude > format.getLargestBits(), f32Nan, result);
  if (!format.isExponentOnly())
    result = result | ((bits << getSignShift(format)) & f32Sign);
  return result.bitcast(e.f32);
}

/// Counts the steps in `value` by adding `magic`, whose last bit is one step.
/// The addition rounds to nearest even, and its error tells the other rules.
static Expr countSteps(Expr value, Expr magic, function_ref<Expr()> getHalfStep,
                       std::optional<Rounding> rounding) {
  Emitter &e = value.getEmitter();
  Expr sum = value + magic;
  Expr steps = sum.bitcast(e.i32) - magic.bitcast(e.i32);
  if (rounding == Rounding::NearestEven)
    return steps;
  Expr rounded = sum - magic;
  if (!rounding)
    return steps + (value > rounded).toUnsigned(e.i32);
  if (rounding == Rounding::NearestAway)
    return steps + equal(value - rounded, getHalfStep()).toUnsigned(e.i32);
  return steps - equal(rounded - value, getHalfStep()).toUnsigned(e.i32);
}

Expr qnt::roundToInteger(Expr value, Rounding rounding) {
  Emitter &e = value.getEmitter();
  if (rounding == Rounding::NearestEven)
    return e.target.roundEven(value);
  Expr steps = countSteps(
      getMagnitudeBits(value).bitcast(e.f32), e.constant(e.f32, 0x1p23),
      [&] { return e.constant(e.f32, 0.5); }, rounding);
  return select(value < 0, 0 - steps, steps);
}

/// The bits of a magnitude, given as `f32` bits that are at most one binade
/// above the format's largest value.
static Expr encodeMagnitude(Expr bits, const FloatFormat &format,
                            std::optional<Rounding> rounding) {
  Emitter &e = bits.getEmitter();
  int shift = f32Mantissa - int(format.mantissaBits);
  if (format.getBias() == f32Bias) {
    assert(rounding.value_or(Rounding::NearestEven) == Rounding::NearestEven);
    Expr bias = rounding ? ((bits >> shift) & 1) + ((1 << (shift - 1)) - 1)
                         : e.constant(e.i32, (1 << shift) - 1);
    return (bits + bias) >> shift;
  }
  int64_t least = int64_t(format.getMinExponent() + f32Bias) << f32Mantissa;
  Expr binade = max(bits & f32Infinity, least);
  auto timesTwoTo = [&](int64_t power) {
    return (binade + power * (1 << f32Mantissa)).bitcast(e.f32);
  };
  Expr steps = countSteps(
      bits.bitcast(e.f32), timesTwoTo(shift),
      [&] { return timesTwoTo(-1 - int(format.mantissaBits)); }, rounding);
  return steps + ((binade - least) >> shift);
}

static Expr getBitsOf(Emitter &e, double value) {
  return e.constant(e.i32, llvm::bit_cast<int32_t>(float(value)));
}

static Expr getSign(Expr value, const FloatFormat &format) {
  return (value.bitcast(value.getEmitter().i32) >> getSignShift(format)) &
         format.getSignBit();
}

/// Adds `value`'s sign to `magnitude`, unless it is NaN.
static Expr finishFloat(Expr value, Expr magnitude, const FloatFormat &format) {
  return select(isNan(value), format.getNanBits(),
                magnitude | getSign(value, format));
}

/// A code is a concave function of the magnitude, with a line for each binade.
/// Where those are few, it is cheapest to round them all and take the least.
/// The result isn't saturated.
static Expr encodeByLines(Expr magnitude, const FloatFormat &format) {
  Emitter &e = magnitude.getEmitter();
  constexpr double magic = 0x1p23;
  int first = format.getMinExponent(), steps = 1 << format.mantissaBits;
  Expr least;
  for (int binade : llvm::seq_inclusive(first, format.getMaxExponent())) {
    // The product is exact, so only the sum rounds.
    Expr slope = e.constant(e.f32, std::ldexp(steps, -binade));
    Expr start =
        e.constant(e.f32, magic + (binade - first) * steps, magnitude.lanes());
    Expr line = multiplyAdd(magnitude, slope, start).bitcast(e.i32);
    least = least ? min(least, line) : line;
  }
  return least - getBitsOf(e, magic);
}

Expr qnt::encodeNumber(Expr value, ElementKind kind, Rounding rounding) {
  Emitter &e = value.getEmitter();
  const FloatFormat &format = getFloatFormat(kind);
  bool isEven = rounding == Rounding::NearestEven;
  if (Expr bytes = isEven ? e.target.encodeFloat(value, kind) : Expr())
    return bytes;
  bool byLines = isEven && format.exponentBits == 2;
  Expr magnitude = byLines
                       ? encodeByLines(abs(value), format)
                       : encodeMagnitude(min(getMagnitudeBits(value),
                                             getBitsOf(e, format.getLargest())),
                                         format, rounding);
  Expr sign = value.bitcast(e.i32);
  // What is left is done on four times the lanes at once.
  if (e.target.packsToBytes(magnitude)) {
    magnitude = e.target.narrowToBytes(magnitude, /*isSigned=*/true);
    sign = e.target.narrowToBytes(sign, /*isSigned=*/true);
    sign = (sign < 0).to(e.i8) & format.getSignBit();
  } else {
    sign = getSign(value, format);
  }
  return (byLines ? min(magnitude, format.getLargestBits()) : magnitude) | sign;
}

Expr qnt::encodeSaturating(Expr value, ElementKind kind, Rounding rounding) {
  uint64_t nan = getFloatFormat(kind).getNanBits();
  if (nan == 0)
    return encodeNumber(select(isNan(value), 0, value), kind, rounding);
  return select(isNan(value), nan, encodeNumber(value, kind, rounding));
}

/// E8M0 of a magnitude. Ties go up.
static Expr encodeExponent(Expr value, Expr bits, bool roundsUp) {
  constexpr int64_t least = 1 << (f32Mantissa - 1), greatest = 254;
  bits = min(bits, greatest << f32Mantissa);
  Expr exponent = (bits + (roundsUp ? 2 * least - 1 : least)) >> f32Mantissa;
  // The least value, 2^-127, is subnormal in f32.
  Expr isLeast = roundsUp ? bits <= least : bits < least + least / 2;
  return select(isNan(value), greatest + 1, select(isLeast, 0, exponent));
}

Expr qnt::castFloat(Expr value, ElementKind kind) {
  Emitter &e = value.getEmitter();
  Type type = getMemoryType(e, kind);
  const FloatFormat &format = getFloatFormat(kind);
  if (kind == ElementKind::F32)
    return select(isNan(value), e.constant(e.i32, f32Nan).bitcast(e.f32),
                  value);
  if (kind == ElementKind::F16 && e.target.convertsF16) {
    Expr bits = value.to(e.getF16Type()).bitcast(type);
    // GPUs give their own NaN whatever they are given.
    return select((bits & 0x7FFF) > 0x7C00, format.getNanBits(), bits);
  }
  if (format.isExponentOnly())
    return e.target.narrowToBytes(
        encodeExponent(value, max(value.bitcast(e.i32), 0), true),
        /*isSigned=*/false);
  if (getInfo(kind).bytes == 1)
    return e.target.narrowToBytes(
        encodeSaturating(value, kind, Rounding::NearestEven),
        /*isSigned=*/false);
  if (kind == ElementKind::BF16) {
    if (Expr rounded = e.target.roundToBf16(value))
      return (min(rounded.bitcast(e.i32), f32Nan) >> 16).to(type);
    // Rounding carries no number into the sign, so that can stay in place.
    Expr bits =
        encodeMagnitude(value.bitcast(e.i32), format, Rounding::NearestEven);
    return select(isNan(value), format.getNanBits(), bits).to(type);
  }
  Expr overflow = getBitsOf(e, std::ldexp(1, format.getMaxExponent() + 1));
  Expr bits = encodeMagnitude(min(getMagnitudeBits(value), overflow), format,
                              Rounding::NearestEven);
  return finishFloat(value, bits, format).to(type);
}

/// Truncates, and sets the last bit if that lost any. Rounding the result to a
/// narrower type then equals rounding the `f64`.
static Expr roundToOdd(Expr value) {
  Emitter &e = value.getEmitter();
  Expr nearest = value.to(e.f32), bits = nearest.bitcast(e.i32);
  Expr exact = abs(value), rounded = abs(nearest.to(e.f64));
  Expr odd = select(rounded > exact, (bits - 1) | 1,
                    select(rounded < exact, bits | 1, bits));
  return odd.bitcast(e.f32);
}

Expr qnt::convertFloat(Expr bits, ElementKind from, ElementKind to) {
  Emitter &e = bits.getEmitter();
  Expr value = from == ElementKind::F64 ? bits : decodeFloat(bits, from);
  if (to == ElementKind::F64)
    return select(isNan(value), getFloatFormat(to).getNanBits(),
                  value.to(e.f64).bitcast(e.i64))
        .bitcast(e.f64);
  if (from == ElementKind::F64)
    value = to == ElementKind::F32 ? value.to(e.f32) : roundToOdd(value);
  return castFloat(value, to);
}

Expr qnt::encodeScale(Expr scale, ScaleKind scaleKind, ScaleRounding rounding) {
  Emitter &e = scale.getEmitter();
  ElementKind kind = getElementKind(scaleKind);
  const FloatFormat &format = getFloatFormat(kind);
  Type type = getMemoryType(e, kind);
  Expr magnitude = getMagnitudeBits(scale);
  bool roundsUp = rounding == ScaleRounding::Up;
  if (format.isExponentOnly())
    return encodeExponent(scale, magnitude, roundsUp).to(type);

  Expr bits = min(magnitude, getBitsOf(e, format.getLargest()));
  if (kind != ElementKind::F32 && roundsUp)
    bits = encodeMagnitude(bits, format, std::nullopt);
  else if (kind != ElementKind::F32)
    bits = max(encodeMagnitude(bits, format, Rounding::NearestEven),
               min(magnitude, 1));
  bits = finishFloat(isSigned(scaleKind) ? scale : magnitude.bitcast(e.f32),
                     bits, format);
  return kind == ElementKind::F32 ? bits.bitcast(type) : bits.to(type);
}
