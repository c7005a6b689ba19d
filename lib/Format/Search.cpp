//===- Search.cpp - The candidates that `search` tries --------------------===//

#include "Search.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

float qnt::getScaleLimit(const Scheme &scheme, Calibration calibration) {
  if (calibration == Calibration::Search && scheme.scale == ScaleKind::UE4M3)
    return 256;
  return float(getFloatFormat(getElementKind(scheme.scale)).getLargest());
}

std::pair<float, float> qnt::getValueRange(const Scheme &scheme) {
  if (scheme.mode == ModeKind::Lookup)
    return {*llvm::min_element(scheme.table), *llvm::max_element(scheme.table)};
  return {float(scheme.getValueInfo().min), float(scheme.getValueInfo().max)};
}

SmallVector<float> qnt::listSearchEnds(const Scheme &scheme) {
  auto [least, greatest] = getValueRange(scheme);
  const ValueInfo &value = scheme.getValueInfo();
  // Floats are as far apart as in their top binade.
  float step =
      value.floatKind
          ? std::ldexp(1.0F,
                       std::ilogb(greatest) -
                           int(getFloatFormat(*value.floatKind).mantissaBits))
          : (greatest - least) / float((1 << value.bits) - 1);
  if (scheme.mode != ModeKind::Lookup && !value.isFloat())
    step = 1;
  SmallVector<float> ends;
  auto add = [&](float end, ArrayRef<int> eighths) {
    for (int distance : eighths)
      if (float size = std::abs(end) + float(distance) * step / 8;
          end != 0 && size > 0)
        ends.push_back(std::copysign(size, end));
  };
  constexpr int many[] = {0, -1, 1, -2, 2, -3, 3, -4,
                          4, -5, 5, -6, 6, -7, 7, -8},
                few[] = {0, -2, 2, 4};
  if (value.bits == 8 && !value.isFloat() &&
      scheme.mode == ModeKind::Symmetric) {
    // So many codes gain only by rounding differently, for which few will do.
    add(isSigned(scheme.scale) ? least : greatest, {0, -4, -8, -12});
  } else if (scheme.mode == ModeKind::Offset) {
    add(greatest - least, many);
    add(greatest - least, {-10, -12, -14, -16});
  } else if (!isSigned(scheme.scale)) {
    add(scheme.getHalfRange(), many);
  } else {
    bool isLeastFurther = -least >= greatest;
    add(isLeastFurther ? least : greatest, many);
    if (-least != greatest)
      add(isLeastFurther ? greatest : least, few);
  }
  return ends;
}

std::pair<int64_t, int64_t> qnt::getStoredScaleRange(const Scheme &scheme) {
  if (const ValueInfo *integer = getIntegerInfo(scheme.scale))
    return {int64_t(integer->min), int64_t(integer->max)};
  const FloatFormat &format = getFloatFormat(getElementKind(scheme.scale));
  return {!format.isExponentOnly(), format.getLargestBits()};
}

ArrayRef<int> qnt::listScaleSteps(const Scheme &scheme) {
  static constexpr int steps[] = {0, -1, 1, -2, 2, 3, 4, 5, 6};
  return ArrayRef(steps).take_front(scheme.scale == ScaleKind::UE8M0   ? 2
                                    : scheme.scale == ScaleKind::UE4M3 ? 9
                                                                       : 3);
}
