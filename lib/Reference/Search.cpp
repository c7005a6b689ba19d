//===- Search.cpp - The scale with the least weighted error ---------------===//

#include "Search.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

BlockSearch::BlockSearch(const HostTensor &source,
                         const std::optional<HostTensor> &importance,
                         const Grid &blocks, int64_t block,
                         const Scheme &scheme)
    : scheme(scheme) {
  blocks.forEachElement(block, [&](ArrayRef<int64_t> position, int64_t index) {
    auto value = float(getFloat(source, index));
    if (!std::isfinite(value))
      extreme = NAN;
    else if (std::abs(value) > std::abs(extreme))
      extreme = value;
    values.push_back(value);
    weights.push_back(1);
    if (importance) {
      ArrayRef<int64_t> shape = importance->getShape();
      weights.back() = float(getFloat(
          *importance, linearize(position.take_back(shape.size()), shape)));
    }
  });
  for (auto [value, weight] : llvm::zip(values, weights)) {
    value /= std::abs(extreme);
    if (!weighsEqually(scheme))
      weight *= leastSearchWeight + value * value;
  }
}

float BlockSearch::round(float number) const {
  auto [least, greatest] = getValueRange(scheme);
  float clamped = number > least ? std::min(number, greatest) : least;
  if (scheme.mode != ModeKind::Lookup && !scheme.getValueInfo().isFloat())
    return std::nearbyint(clamped) + 0.0F;
  return decodeValue(
      encodeValue(clamped, {1, 0}, scheme, Rounding::NearestEven), {1, 0},
      scheme);
}

static float saturate(float number) {
  return std::clamp(number, -FLT_MAX, FLT_MAX);
}

BlockParameters BlockSearch::fitScale() const {
  float sign = isSigned(scheme.scale) && extreme < 0 ? -1 : 1;
  SmallVector<float> ends = listSearchEnds(scheme);
  float best = sign / ends[0], bestGain = 0;
  for (float end : ends) {
    float products = 0, squares = 0;
    for (auto [value, weight] : llvm::zip(values, weights)) {
      float code = round(value * (sign * end)), weighted = weight * code;
      products += weighted * value;
      squares += weighted * code;
    }
    float scale = products / squares, gain = scale * products;
    if (gain > bestGain && gain <= FLT_MAX &&
        (isSigned(scheme.scale) || scale > 0))
      std::tie(best, bestGain) = std::pair(scale, gain);
  }
  return {saturate(best * std::abs(extreme)), 0};
}

BlockParameters BlockSearch::fitRange() const {
  float low = *llvm::min_element(values),
        range = *llvm::max_element(values) - low;
  float least = getValueRange(scheme).first, total = 0, sum = 0;
  for (auto [value, weight] : llvm::zip(values, weights)) {
    total += weight;
    sum += weight * (value - low);
  }
  float mean = sum / total;
  SmallVector<float> ends = listSearchEnds(scheme);
  float best = range / ends[0], bestOffset = 0, bestGain = 0;
  for (float end : ends) {
    float codes = 0, products = 0, squares = 0, inverse = end / range;
    for (auto [value, weight] : llvm::zip(values, weights)) {
      float code = round((value - low) * inverse + least) - least,
            weighted = weight * code;
      codes += weighted;
      products += weighted * (value - low);
      squares += weighted * code;
    }
    float meanCode = codes / total, covariance = products - codes * mean;
    float scale = covariance / (squares - codes * meanCode),
          gain = scale * covariance;
    if (gain > bestGain && gain <= FLT_MAX && scale > 0)
      std::tie(best, bestOffset, bestGain) =
          std::tuple(scale, mean - scale * meanCode, gain);
  }
  return {saturate(best * std::abs(extreme)),
          saturate((low + bestOffset - least * best) * std::abs(extreme))};
}

BlockParameters BlockSearch::fit() const {
  if (!(std::abs(extreme) > 0))
    return {extreme, extreme};
  return scheme.mode == ModeKind::Offset ? fitRange() : fitScale();
}

StoredParameters BlockSearch::settle(StoredParameters start,
                                     BlockParameters factors) const {
  const ValueInfo *integer = getIntegerInfo(scheme.scale);
  if (!(std::abs(extreme) > 0) || (!integer && !hasCoarseScales(scheme)))
    return start;
  auto [least, greatest] = getStoredScaleRange(scheme);
  ArrayRef<int> steps = listScaleSteps(scheme);
  StoredParameters best = start;
  float bestError = INFINITY;
  for (int scaleStep : steps) {
    for (int offsetStep :
         steps.take_front(scheme.hasIntegerOffsets() ? 3 : 1)) {
      StoredParameters stored{
          std::clamp(start.scale + scaleStep, least, greatest),
          std::clamp<int64_t>(start.offset + offsetStep, 0, greatest)};
      BlockParameters block = multiplyOut(stored, factors, scheme);
      float scale = block.scale / std::abs(extreme),
            offset = block.zero / std::abs(extreme), inverse = 1 / scale,
            error = 0;
      for (auto [value, weight] : llvm::zip(values, weights)) {
        float shifted = value - offset;
        float miss = shifted - round(shifted * inverse) * scale;
        error += weight * miss * miss;
      }
      if (error < bestError)
        std::tie(best, bestError) = std::pair(stored, error);
    }
  }
  return best;
}
