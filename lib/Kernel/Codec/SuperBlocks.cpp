//===- SuperBlocks.cpp - Scales under the scales of super-blocks ----------===//

#include "SuperBlocks.h"

#include "Calibration.h"

using namespace mlir;
using namespace mlir::qnt;

ParameterField::ParameterField(const Scheme &scheme, Expr block) {
  int64_t bits = scheme.getParameterBits();
  Emitter &e = block.getEmitter();
  bytes = {bits % 8 == 0 ? block * (bits / 8) : block * bits / 8};
  if (8 % bits != 0)
    bytes.push_back(bits > 8 ? bytes[0] + 1 : (block * bits + (bits - 1)) / 8);
  shift = bits % 8 == 0 ? e.constant(e.i32, 0) : block.to(e.i32) * bits % 8;
}

StoredParameters qnt::extractParameters(const Scheme &scheme,
                                        ArrayRef<Expr> bytes, Expr shift) {
  Emitter &e = shift.getEmitter();
  const ValueInfo &integer = *getIntegerInfo(scheme.scale);
  int64_t bits = integer.bits, mask = (1 << bits) - 1;
  Expr field = bytes[0].toUnsigned(e.i32);
  if (bytes.size() > 1)
    field = field | bytes[1].toUnsigned(e.i32) << 8;
  if (!integer.isUnsigned())
    return {(field << (32 - bits - shift)).shiftRightSigned(32 - bits), {}};
  field = field >> shift;
  return {field & mask,
          scheme.hasIntegerOffsets() ? (field >> bits) & mask : Expr()};
}

Parameters qnt::multiplyOut(const Scheme &scheme, StoredParameters stored,
                            Parameters factors) {
  Emitter &e = stored.scale.getEmitter();
  auto times = [](Expr number, Expr factor) {
    return factor ? number * factor : number;
  };
  Expr scale = getIntegerInfo(scheme.scale)
                   ? stored.scale.to(e.f32)
                   : decodeFloat(stored.scale, getElementKind(scheme.scale));
  return {times(scale, factors.scale),
          stored.offset ? times(stored.offset.to(e.f32), factors.zero) * -1.0
                        : Expr()};
}

static Expr countSteps(Expr number, Expr factor, const ValueInfo &integer,
                       ScaleRounding rounding) {
  Emitter &e = number.getEmitter();
  Expr quotient =
      factor ? select(equal(factor, 0), 0, number / factor) : number;
  quotient =
      min(max(select(isNan(quotient), 0, quotient), integer.min), integer.max);
  Expr steps = roundToInteger(quotient, Rounding::NearestEven);
  if (rounding == ScaleRounding::Nearest)
    return steps;
  return select(abs(steps.to(e.f32)) < abs(quotient),
                select(quotient < 0, steps - 1, steps + 1), steps);
}

StoredParameters qnt::divideOut(const Scheme &scheme, Parameters ideal,
                                Parameters factors, ScaleRounding rounding) {
  if (const ValueInfo *integer = getIntegerInfo(scheme.scale))
    return {
        countSteps(ideal.scale, factors.scale, *integer, rounding),
        scheme.hasIntegerOffsets()
            ? countSteps(ideal.zero * -1.0, factors.zero, *integer, rounding)
            : Expr()};
  Recipe recipe;
  recipe.scaleRounding = rounding;
  return {Calibrator(ideal.scale.getEmitter(), scheme, recipe)
              .storeScale({ideal.scale, {}}, factors.scale),
          {}};
}
