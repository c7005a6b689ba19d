//===- Calibration.cpp - From a block's elements to its parameters --------===//

#include "Calibration.h"

#include "Format/Search.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

/// Maps the bits of floats to integers in the same order, and back.
static Expr flipNegatives(Expr bits) {
  return bits ^ (bits.shiftRightSigned(31) & INT32_MAX);
}

/// A key that is greatest for the least nonzero magnitude. Zero keeps key 0,
/// and the least subnormal gets `INT32_MAX`.
static Expr reverseMagnitudes(Expr bits) { return (0 - bits) & INT32_MAX; }

Exprs Calibrator::getIdentity(int64_t lanes) const {
  if (scheme.hasZeros())
    return Exprs(2, e.constant(e.i32, INT32_MIN, lanes));
  if (recipe.calibration == Calibration::SignedMax)
    return {e.constant(e.i64, 0, lanes)};
  Exprs identity = {e.constant(isOrdered() ? e.f64 : e.i32, 0, lanes)};
  if (recipe.calibration == Calibration::Ternary)
    identity.append(2, e.constant(e.i32, 0, lanes));
  return identity;
}

Exprs Calibrator::summarize(Expr values, const Run &run) const {
  if (recipe.calibration == Calibration::Ternary) {
    Expr bits = getMagnitudeBits(values);
    return {bits.bitcast(e.f32).to(e.f64), bits, reverseMagnitudes(bits)};
  }
  if (recipe.calibration == Calibration::SignedMax) {
    Expr first =
        run.position.empty() ? e.constant(e.i32, 0) : run.getColumn().to(e.i32);
    Expr places = values.lanes() > 1 ? first + e.iota(values.lanes()) : first;
    Expr low = ~places << 1 | values.bitcast(e.i32) >> 31;
    return {getMagnitudeBits(values).toUnsigned(e.i64) << 32 |
            low.toUnsigned(e.i64)};
  }
  if (isOrdered())
    return {abs(values).to(e.f64)};
  // As integers, infinities and NaNs are the greatest, and so they are kept.
  if (!scheme.hasZeros())
    return {getMagnitudeBits(values)};
  Expr key = flipNegatives(values.bitcast(e.i32));
  return {run.fillTail(key, INT32_MIN), run.fillTail(~key, INT32_MIN)};
}

Exprs Calibrator::combine(Exprs a, const Exprs &b) const {
  for (auto [part, other] : llvm::zip_equal(a, b))
    part = combine(part, other);
  return a;
}

Exprs Calibrator::fold(Exprs summary) const {
  for (Expr &part : summary)
    part = foldLanes(part, [&](Expr a, Expr b) { return combine(a, b); });
  return summary;
}

IdealBlock Calibrator::finishRange(const Exprs &summary) const {
  Expr isEmpty = equal(summary[0], INT32_MIN) & equal(summary[1], INT32_MIN);
  auto toFloat = [&](Expr key) {
    return select(isEmpty, 0, flipNegatives(key)).bitcast(e.f32);
  };
  Expr high = toFloat(summary[0]), low = toFloat(~summary[1]);
  Expr isFinite = (abs(high) <= FLT_MAX) & (abs(low) <= FLT_MAX);
  if (scheme.mode == ModeKind::ZeroPoint) {
    low = min(low, 0);
    high = max(high, 0);
  }
  const ValueInfo &info = scheme.getValueInfo();
  Expr scale = min(abs(high - low) / (info.max - info.min), FLT_MAX);
  return {select(isFinite, scale, NAN), select(isFinite, low, NAN)};
}

/// 2^(floor(log2(magnitude)) - `below`), within the range of E8M0.
static Expr floorToPowerOfTwo(Expr magnitude, int below) {
  Emitter &e = magnitude.getEmitter();
  Expr bits = magnitude.bitcast(e.i32);
  Expr biased = bits >> 23;
  // Only a table's largest value can be small enough for subnormals to matter.
  if (below < 0)
    biased = select(equal(biased, 0),
                    ((magnitude * 0x1p24).bitcast(e.i32) >> 23) - 24, biased);
  Expr power = min(max(biased - below, 0), 254) << 23;
  return select(equal(bits, 0), 0, max(power, 1 << 22)).bitcast(e.f32);
}

Expr Calibrator::finishMean(const Exprs &summary, Expr count) const {
  Expr mean = (summary[0] / max(count, 1).to(e.f64)).to(e.f32);
  if (recipe.calibration != Calibration::Ternary)
    return mean;
  return select(equal(reverseMagnitudes(summary[1]), summary[2]),
                summary[1].bitcast(e.f32), mean);
}

IdealBlock Calibrator::finish(const Exprs &summary, Expr count) const {
  if (scheme.hasZeros())
    return finishRange(summary);
  if (recipe.calibration == Calibration::SignedMax) {
    Expr bits = (summary[0] >> 32).to(e.i32);
    Expr scale = (bits | summary[0].to(e.i32) << 31).bitcast(e.f32) /
                 scheme.getValueInfo().min;
    return {select(bits.bitcast(e.f32) <= FLT_MAX,
                   select(equal(bits, 0), 0, scale), NAN),
            {}};
  }
  Expr magnitude =
      isOrdered() ? finishMean(summary, count) : summary[0].bitcast(e.f32);
  Expr scale = recipe.calibration == Calibration::MxFloor
                   ? floorToPowerOfTwo(magnitude, scheme.getLargestExponent())
                   : min(magnitude / scheme.getHalfRange(), FLT_MAX);
  return {select(magnitude <= FLT_MAX, scale, NAN), {}};
}

Expr Calibrator::storeScale(IdealBlock block, Expr global) const {
  Expr scale = block.scale;
  if (global) {
    // A quotient that underflows must still round to a nonzero scale.
    Expr bits = (scale / global).bitcast(e.i32);
    bits = bits | equal(bits << 1, 0).toUnsigned(e.i32);
    scale = select(equal(scale, 0), 0, bits.bitcast(e.f32));
  }
  return encodeScale(scale, scheme.scale, recipe.scaleRounding);
}

Expr qnt::storeOffset(Expr offset, const Scheme &scheme) {
  double limit = getFloatFormat(scheme.getZerosKind()).getLargest();
  return castFloat(min(limit, max(-limit, offset)), scheme.getZerosKind());
}

Expr Calibrator::storeZero(IdealBlock block, Expr scale) const {
  const ValueInfo &info = scheme.getValueInfo();
  if (scheme.mode == ModeKind::Offset)
    return storeOffset(block.low - info.min * scale, scheme);
  Expr steps = block.low / scale;
  steps = select(equal(scale, 0) | isNan(steps), 0, steps);
  Expr zero = min(max(info.min - steps, info.min), info.max);
  return roundToInteger(zero, Rounding::NearestEven).to(e.i16);
}

Expr Calibrator::storeGlobal(Expr largest) const {
  double limit = getScaleLimit(scheme, recipe.calibration);
  return encodeScale(max(largest / limit, FLT_MIN), scheme.globalScale,
                     ScaleRounding::Up);
}

Parameters Calibrator::store(IdealBlock blocks, const ParameterView &to,
                             Expr first, Expr count) const {
  Expr scale = storeScale(blocks, to.loadGlobal());
  (to.scales + first).store(scale, count);
  if (!to.zeros)
    return to.decode(scale);
  Expr zero = storeZero(blocks, to.decode(scale).scale);
  (to.zeros + first).store(zero, count);
  return to.decode(scale, zero);
}

Expr qnt::keepExtreme(Expr sofar, Expr value) {
  return select(abs(value) <= FLT_MAX,
                select(abs(value) > abs(sofar), value, sofar), NAN);
}

/// A block's ideal scale bounds its values.
Expr qnt::hasSafeReciprocal(IdealBlock ideal, Parameters stored) {
  constexpr double limit = 0x1p30;
  return (abs(ideal.scale) < limit) & (abs(stored.scale) < limit) &
         (abs(stored.scale) > 1 / limit);
}

Parameters qnt::withReciprocal(Parameters parameters) {
  parameters.reciprocal = 1 / parameters.scale;
  return parameters;
}
