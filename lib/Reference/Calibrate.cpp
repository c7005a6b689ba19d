//===- Calibrate.cpp - Finding scales, zeros and the global scale ---------===//

#include "Format/Rules.h"
#include "Search.h"
#include "SuperBlocks.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

namespace {

/// What calibration needs to know of a block's elements, given in order.
class BlockSummary {
public:
  void add(float value) {
    isFinite &= std::isfinite(value);
    // Zeros are ordered by their sign, so that the order of elements is moot.
    if (count == 0 || value < low || (value == low && std::signbit(value)))
      low = value;
    if (count == 0 || value > high || (value == high && !std::signbit(value)))
      high = value;
    if (std::abs(value) > std::abs(extreme))
      extreme = value;
    if (value != 0)
      leastNonzero = std::min(leastNonzero, std::abs(value));
    lanes[count % laneCount] += std::abs(double(value));
    if (++count % pieceLength == 0)
      endPiece();
    if (count % (pieceLength * stretchPieces) == 0)
      sum += std::exchange(stretch, 0);
  }

  /// The order of this sum is part of the numerical contract.
  float getMeanMagnitude() {
    endPiece();
    return count == 0 ? 0 : float((sum + stretch) / double(count));
  }

  bool isFinite = true;
  float low = 0, high = 0, leastNonzero = INFINITY;
  /// The first element of the largest magnitude.
  float extreme = 0;

private:
  static constexpr int laneCount = 32, pieceLength = 4096, stretchPieces = 64;

  void endPiece() {
    for (int half = laneCount / 2; half > 0; half /= 2)
      for (int lane = 0; lane < half; ++lane)
        lanes[lane] += lanes[lane + half];
    stretch += lanes[0];
    llvm::fill(lanes, 0);
  }

  double lanes[laneCount] = {};
  double stretch = 0, sum = 0;
  int64_t count = 0;
};

} // namespace

static IdealBlock findIdeal(BlockSummary &block, const Scheme &scheme,
                            Calibration calibration) {
  if (!block.isFinite)
    return {NAN, NAN};
  if (scheme.hasZeros()) {
    float low = block.low, high = block.high;
    if (scheme.mode == ModeKind::ZeroPoint) {
      low = std::min(low, 0.0F);
      high = std::max(high, 0.0F);
    }
    const ValueInfo &info = scheme.getValueInfo();
    float scale = std::abs(high - low) / float(info.max - info.min);
    return {std::min(scale, FLT_MAX), low};
  }
  if (calibration == Calibration::SignedMax)
    return {block.extreme == 0
                ? 0
                : block.extreme / float(scheme.getValueInfo().min),
            0};
  float magnitude = std::max(std::abs(block.low), std::abs(block.high));
  bool isExact =
      calibration == Calibration::Ternary && block.leastNonzero == magnitude;
  if (takesMean(calibration) && !isExact)
    magnitude = block.getMeanMagnitude();
  if (calibration != Calibration::MxFloor)
    return {std::min(magnitude / scheme.getHalfRange(), FLT_MAX), 0};
  if (magnitude == 0)
    return {0, 0};
  int exponent = std::ilogb(magnitude) - scheme.getLargestExponent();
  return {std::ldexp(1.0F, std::clamp(exponent, -127, 127)), 0};
}

IdealBlock reference::calibrateBlock(const HostTensor &source,
                                     const Grid &blocks, int64_t block,
                                     const Scheme &scheme,
                                     Calibration calibration) {
  BlockSummary summary;
  blocks.forEachElement(block, [&](ArrayRef<int64_t>, int64_t index) {
    summary.add(float(getFloat(source, index)));
  });
  return findIdeal(summary, scheme, calibration);
}

static uint64_t findGlobal(ArrayRef<IdealBlock> ideals, const Scheme &scheme,
                           Calibration calibration) {
  float largest = 0;
  for (const IdealBlock &block : ideals)
    largest = std::fmax(largest, block.scale);
  return encodeGlobal(largest, scheme, calibration);
}

static uint64_t encodeOffset(float offset, const Scheme &scheme) {
  ElementKind kind = scheme.getZerosKind();
  double limit = getFloatFormat(kind).getLargest();
  return castFloat(std::clamp<double>(offset, -limit, limit), kind);
}

static uint64_t findZero(float low, float scale, const Scheme &scheme) {
  const ValueInfo &info = scheme.getValueInfo();
  auto min = float(info.min), max = float(info.max);
  if (scheme.mode == ModeKind::Offset)
    return encodeOffset(low - min * scale, scheme);
  float steps = scale == 0 ? 0 : low / scale;
  if (std::isnan(steps))
    steps = 0;
  return int(std::clamp(std::nearbyint(min - steps), min, max));
}

/// Given scales in their stored type. Those that are `f32` are rounded.
static Expected<HostTensor> store(const HostTensor &given, ScaleKind kind,
                                  ScaleRounding rounding) {
  if (given.getElement() == getElementKind(kind))
    return given;
  Expected<HostTensor> stored =
      HostTensor::create({given.getSpec().shape, getElementKind(kind)});
  for (int64_t i = 0; stored && i < given.size(); ++i)
    stored->setBits(i, encodeScale(getFloat(given, i), kind, rounding));
  return stored;
}

static Expected<HostTensor> prepare(const StoragePart &part,
                                    ArrayRef<int64_t> shape,
                                    const Scheme &scheme, Recipe recipe,
                                    const GivenParameters &given) {
  const std::optional<HostTensor> &tensor = part.name == "scales" ? given.scales
                                            : part.name == "zeros"
                                                ? given.zeros
                                                : given.global;
  if (!tensor)
    return HostTensor::create(part.getSpec(shape));
  if (Error error = checkShape(*tensor, part, shape))
    return error;
  if (part.name == "scales")
    return store(*tensor, scheme.scale, recipe.scaleRounding);
  if (part.name == "global")
    return store(*tensor, scheme.globalScale, ScaleRounding::Up);
  return *tensor;
}

Expected<SmallVector<HostTensor, 2>>
reference::calibrate(const HostTensor &source, const Scheme &scheme,
                     Recipe recipe, const GivenParameters &given) {
  ArrayRef<int64_t> shape = source.getShape();
  SmallVector<StoragePart, 4> parts = getStorageParts(scheme, shape.size());
  SmallVector<HostTensor, 2> results;
  for (const StoragePart &part : llvm::drop_begin(parts)) {
    Expected<HostTensor> tensor = prepare(part, shape, scheme, recipe, given);
    if (!tensor)
      return tensor.takeError();
    results.push_back(*tensor);
  }
  if (given.scales)
    return results;
  if (given.importance)
    if (Error error = checkImportance(given.importance->getShape(), shape))
      return error;
  if (scheme.hasSuperBlocks()) {
    if (Error error =
            calibrateSuperBlocks(source, scheme, recipe, given, results))
      return error;
    return results;
  }

  Grid blocks(shape, scheme.getBlockExtents(shape.size()));
  std::vector<IdealBlock> ideals;
  ideals.reserve(results[0].size());
  for (int64_t block = 0; block < results[0].size(); ++block)
    ideals.push_back(
        calibrateBlock(source, blocks, block, scheme, recipe.calibration));
  if (scheme.hasGlobal() && !given.global)
    results.back().setBits(0, findGlobal(ideals, scheme, recipe.calibration));
  float global = scheme.hasGlobal() ? float(getFloat(results.back(), 0)) : 1;
  for (auto [index, block] : llvm::enumerate(ideals)) {
    if (recipe.calibration == Calibration::Search) {
      BlockSearch search(source, given.importance, blocks, int64_t(index),
                         scheme);
      BlockParameters ideal = hasCoarseScales(scheme)
                                  ? BlockParameters{block.scale, 0}
                                  : search.fit();
      StoredParameters start =
          divideOut(ideal, {global, 0}, scheme, getSearchRounding(scheme));
      results[0].setBits(index, search.settle(start, {global, 0}).scale);
      if (scheme.hasZeros())
        results[1].setBits(index, encodeOffset(ideal.zero, scheme));
      continue;
    }
    results[0].setBits(index, divideOut({block.scale, 0}, {global, 0}, scheme,
                                        recipe.scaleRounding)
                                  .scale);
    float inEffect = global * float(getFloat(results[0], index));
    if (scheme.hasZeros())
      results[1].setBits(index, findZero(block.low, inEffect, scheme));
  }
  return results;
}
