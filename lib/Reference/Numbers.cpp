//===- Numbers.cpp - The meaning of single numbers ------------------------===//

#include "Numbers.h"

#include "Format/Search.h"
#include "llvm/ADT/bit.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

double reference::decodeFloat(uint64_t bits, ElementKind kind) {
  if (kind == ElementKind::F32)
    return llvm::bit_cast<float>(uint32_t(bits));
  const FloatFormat &format = getFloatFormat(kind);
  uint64_t magnitude = bits & (format.getSignBit() - 1);
  double sign = bits & format.getSignBit() ? -1 : 1;
  if (magnitude > format.getLargestBits()) {
    bool isInfinite = format.specials == FloatFormat::Specials::Ieee &&
                      magnitude == format.getLargestBits() + 1;
    return isInfinite ? sign * INFINITY : NAN;
  }
  uint64_t one = uint64_t(1) << format.mantissaBits;
  int exponent = int(magnitude >> format.mantissaBits) - format.getBias();
  bool isSubnormal = exponent < format.getMinExponent();
  uint64_t significand = isSubnormal ? magnitude : one + magnitude % one;
  return sign * std::ldexp(double(significand),
                           exponent + isSubnormal - int(format.mantissaBits));
}

/// Rounds a number that isn't negative to an integer. No rule means upward.
static double roundMagnitude(double value, std::optional<Rounding> rounding) {
  if (!rounding)
    return std::ceil(value);
  double below = std::floor(value);
  if (value - below != 0.5)
    return value - below < 0.5 ? below : below + 1;
  if (*rounding == Rounding::NearestEven)
    return below + std::fmod(below, 2);
  return *rounding == Rounding::NearestAway ? below + 1 : below;
}

/// The bits of a finite magnitude, as if exponents had no upper end.
static uint64_t encodeMagnitude(double value, const FloatFormat &format,
                                std::optional<Rounding> rounding) {
  int minExponent = format.getMinExponent();
  int exponent =
      value == 0 ? minExponent : std::max(std::ilogb(value), minExponent);
  auto steps = uint64_t(roundMagnitude(
      std::ldexp(value, int(format.mantissaBits) - exponent), rounding));
  uint64_t bits =
      (uint64_t(exponent - minExponent) << format.mantissaBits) + steps;
  // Without subnormals, the least power of two takes the place of zero.
  return format.isExponentOnly() && bits > 0 ? bits - 1 : bits;
}

static uint64_t getSign(double value, const FloatFormat &format) {
  return std::signbit(value) ? format.getSignBit() : 0;
}

static uint64_t encodeSaturating(double value, const FloatFormat &format,
                                 std::optional<Rounding> rounding) {
  if (std::isnan(value))
    return format.getNanBits();
  double magnitude = std::min(std::abs(value), format.getLargest());
  return getSign(value, format) | encodeMagnitude(magnitude, format, rounding);
}

uint64_t reference::castFloat(double value, ElementKind kind) {
  const FloatFormat &format = getFloatFormat(kind);
  if (std::isnan(value))
    return format.getNanBits();
  if (kind == ElementKind::F32)
    return llvm::bit_cast<uint32_t>(float(value));
  if (format.isExponentOnly())
    return encodeSaturating(value > 0 ? value : 0, format, std::nullopt);
  if (getInfo(kind).bytes == 1)
    return encodeSaturating(value, format, Rounding::NearestEven);
  uint64_t bits = format.getLargestBits() + 1;
  if (std::isfinite(value))
    bits = std::min(
        bits, encodeMagnitude(std::abs(value), format, Rounding::NearestEven));
  return getSign(value, format) | bits;
}

uint64_t reference::encodeScale(double scale, ScaleKind kind,
                                ScaleRounding rounding) {
  const FloatFormat &format = getFloatFormat(getElementKind(kind));
  std::optional<Rounding> rule;
  if (rounding == ScaleRounding::Nearest)
    rule = Rounding::NearestEven;
  uint64_t bits =
      encodeSaturating(isSigned(kind) ? scale : std::abs(scale), format, rule);
  bool vanished = scale != 0 && bits % format.getSignBit() == 0;
  return vanished && !format.isExponentOnly() ? bits + 1 : bits;
}

uint64_t reference::encodeGlobal(float largest, const Scheme &scheme,
                                 Calibration calibration) {
  return encodeScale(
      std::max(largest / getScaleLimit(scheme, calibration), FLT_MIN),
      scheme.globalScale, ScaleRounding::Up);
}

BlockParameters reference::multiplyOut(StoredParameters stored,
                                       BlockParameters factors,
                                       const Scheme &scheme) {
  float scale =
      getIntegerInfo(scheme.scale)
          ? float(stored.scale)
          : float(decodeFloat(stored.scale, getElementKind(scheme.scale)));
  return {factors.scale * scale, scheme.hasIntegerOffsets()
                                     ? -(factors.zero * float(stored.offset))
                                     : 0};
}

/// Rounds `number` / `factor` to an integer scale or offset.
static int64_t countSteps(float number, float factor, const ValueInfo &integer,
                          ScaleRounding rounding) {
  float quotient = factor == 0 ? 0 : number / factor;
  if (std::isnan(quotient))
    return 0;
  double size = rounding == ScaleRounding::Up
                    ? std::ceil(std::abs(quotient))
                    : std::nearbyint(std::abs(quotient));
  return int64_t(
      std::clamp(std::copysign(size, quotient), integer.min, integer.max));
}

StoredParameters reference::divideOut(BlockParameters ideal,
                                      BlockParameters factors,
                                      const Scheme &scheme,
                                      ScaleRounding rounding) {
  if (const ValueInfo *integer = getIntegerInfo(scheme.scale))
    return {countSteps(ideal.scale, factors.scale, *integer, rounding),
            scheme.hasIntegerOffsets()
                ? countSteps(-ideal.zero, factors.zero, *integer, rounding)
                : 0};
  float relative = ideal.scale == 0 ? 0 : ideal.scale / factors.scale;
  if (relative == 0 && ideal.scale != 0)
    relative = std::copysign(FLT_TRUE_MIN, relative);
  return {int64_t(encodeScale(relative, scheme.scale, rounding)), 0};
}

static int findNearestEntry(float value, ArrayRef<float> table) {
  int best = 0;
  for (int index = 1, end = table.size(); index < end; ++index) {
    double midpoint = (double(table[best]) + table[index]) / 2;
    if (table[index] > table[best]   ? value > midpoint
        : table[index] < table[best] ? value < midpoint
                                     : false)
      best = index;
  }
  return best;
}

int reference::encodeValue(float value, BlockParameters block,
                           const Scheme &scheme, Rounding rounding) {
  if (scheme.mode == ModeKind::Offset)
    value -= block.zero;
  bool hasScale = block.scale != 0 && !std::isnan(block.scale);
  float quotient = hasScale ? value / block.scale : 0;

  const ValueInfo &info = scheme.getValueInfo();
  if (info.floatKind)
    return int(
        encodeSaturating(quotient, getFloatFormat(*info.floatKind), rounding));
  if (std::isnan(quotient))
    quotient = 0;
  if (scheme.mode == ModeKind::Lookup)
    return findNearestEntry(quotient, scheme.table);
  double code =
      std::copysign(roundMagnitude(std::abs(quotient), rounding), quotient);
  if (scheme.mode == ModeKind::ZeroPoint)
    code += block.zero;
  return int(std::clamp(code, info.min, info.max));
}

float reference::decodeValue(int code, BlockParameters block,
                             const Scheme &scheme) {
  switch (scheme.mode) {
  case ModeKind::Lookup:
    return scheme.table[code] * block.scale;
  case ModeKind::ZeroPoint:
    return (float(code) - block.zero) * block.scale;
  case ModeKind::Offset:
    return float(code) * block.scale + block.zero;
  case ModeKind::Symmetric:
    break;
  }
  std::optional<ElementKind> kind = scheme.getValueInfo().floatKind;
  return (kind ? float(decodeFloat(code, *kind)) : float(code)) * block.scale;
}
