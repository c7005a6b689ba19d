//===- Loss.cpp - Whether quantizing has ruined a tensor ------------------===//

#include "Loss.h"

#include "Indexing.h"
#include "Runtime/FloatModes.h"
#include "llvm/ADT/Sequence.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

namespace {

/// Tells from a block's stored parameters alone whether it may be damaged.
/// Calibration rounds into the types' ranges, so a block that didn't fit is
/// left at one of their ends.
class Suspects {
public:
  Suspects(const Scheme &scheme, ArrayRef<HostTensor> parameters)
      : scales(parameters[0]),
        offsets(scheme.mode == ModeKind::Offset ? &parameters[1] : nullptr),
        format(getFloatFormat(scales.getElement())),
        least(encodeScale(DBL_MIN, scheme.scale, ScaleRounding::Up)),
        largest(format.getLargestBits()), mask(format.getSignBit() - 1) {}

  bool mayBeLost(int64_t block) const { return get(scales, block) <= least; }
  bool isNan(int64_t block) const { return get(scales, block) > largest; }
  bool maySaturate(int64_t block) const {
    return get(scales, block) == largest ||
           (offsets && get(*offsets, block) == largest);
  }

private:
  uint64_t get(const HostTensor &tensor, int64_t block) const {
    return tensor.getBits(block) & mask;
  }

  const HostTensor &scales;
  const HostTensor *offsets;
  const FloatFormat &format;
  uint64_t least, largest, mask;
};

struct Damage {
  int64_t notFinite = 0, saturated = 0, lost = 0, nonzero = 0;
};

} // namespace

static BlockParameters decodeBlock(const HostValue &quantized, int64_t block) {
  const Scheme &scheme = *quantized.scheme;
  auto scale = float(getFloat(quantized.parts[1], block));
  if (scheme.hasGlobal())
    scale *= float(getFloat(quantized.parts.back(), 0));
  if (scheme.mode == ModeKind::ZeroPoint)
    return {scale, float(quantized.parts[2].getInteger(block))};
  return {scale, scheme.mode == ModeKind::Offset
                     ? float(getFloat(quantized.parts[2], block))
                     : 0};
}

static bool saturates(IdealBlock ideal, const HostValue &quantized) {
  // A global scale is a rounded quotient, so it may be a last bit too small.
  constexpr double slack = 1 + 0x1p-20;
  const Scheme &scheme = *quantized.scheme;
  double largest = getFloatFormat(getElementKind(scheme.scale)).getLargest();
  double global = scheme.hasGlobal() ? getFloat(quantized.parts.back(), 0) : 1;
  double offset = ideal.low - scheme.getValueInfo().min * ideal.scale;
  return std::abs(ideal.scale) == FLT_MAX ||
         std::abs(ideal.scale) > largest * std::abs(global) * slack ||
         (scheme.mode == ModeKind::Offset && std::abs(offset) > largest);
}

/// Super-blocks have the scales with the range, and so are what is counted.
static Damage findSuperBlockDamage(const HostTensor &source,
                                   const HostValue &quantized) {
  const Scheme &scheme = *quantized.scheme;
  Scheme outer;
  outer.scale = scheme.globalScale;
  Suspects suspects(outer, quantized.parts.back());
  int64_t each = 1 + scheme.hasIntegerOffsets();
  Grid groups(quantized.shape,
              scheme.getSuperBlockExtents(quantized.shape.size()));
  double least = decodeFloat(1, getElementKind(outer.scale));
  Damage damage;
  for (int64_t group : llvm::seq(quantized.parts.back().size() / each)) {
    int64_t first = group * each, last = first + each - 1;
    damage.notFinite += suspects.isNan(first);
    damage.saturated +=
        suspects.maySaturate(first) || suspects.maySaturate(last);
    double largest = suspects.mayBeLost(first) ? 0 : INFINITY;
    if (largest == 0)
      groups.forEachElement(group, [&](ArrayRef<int64_t>, int64_t index) {
        largest = std::max(largest, std::abs(getFloat(source, index)));
      });
    damage.nonzero += largest != 0;
    damage.lost += largest != 0 && largest < least / 2;
  }
  return damage;
}

static Damage findDamage(const HostTensor &source, const HostValue &quantized,
                         Calibration calibration) {
  qnt_rt::DefaultFloatModes modes;
  const Scheme &scheme = *quantized.scheme;
  if (scheme.hasSuperBlocks())
    return findSuperBlockDamage(source, quantized);
  Suspects suspects(scheme, ArrayRef(quantized.parts).drop_front());
  CodeAccess codes(quantized.parts.front(), scheme, quantized.shape);
  Grid blocks(quantized.shape, scheme.getBlockExtents(quantized.shape.size()));
  Damage damage;
  for (int64_t block : llvm::seq(quantized.parts[1].size())) {
    damage.notFinite += suspects.isNan(block);
    damage.saturated +=
        suspects.maySaturate(block) &&
        saturates(calibrateBlock(source, blocks, block, scheme, calibration),
                  quantized);
    if (!suspects.mayBeLost(block)) {
      ++damage.nonzero;
      continue;
    }
    BlockParameters parameters = decodeBlock(quantized, block);
    bool hadValues = false, hasValues = false;
    blocks.forEachElement(block, [&](ArrayRef<int64_t> position, int64_t i) {
      if (hasValues || getFloat(source, i) == 0)
        return;
      hadValues = true;
      hasValues = decodeValue(codes.get(position), parameters, scheme) != 0;
    });
    damage.nonzero += hadValues;
    damage.lost += hadValues && !hasValues;
  }
  return damage;
}

/// One level of `f32` scales has the range of the values themselves.
static std::string suggestScheme(Scheme scheme) {
  if (scheme.scale == ScaleKind::F32 && !scheme.hasGlobal())
    return "a symmetric scheme of more bits would do, such as int8";
  if (scheme.level != LevelKind::Tensor)
    scheme.level = LevelKind::Block;
  return "the same scheme with level = " + formatLevel(scheme) +
         " and scale = f32 would do, and so would int8 or nf4";
}

static Expected<std::string> refuseUnless(bool isAllowed, std::string text) {
  if (isAllowed)
    return text;
  return llvm::createStringError(text);
}

bool reference::mayHaveLoss(const Scheme &scheme,
                            ArrayRef<HostTensor> parameters) {
  if (scheme.hasSuperBlocks()) {
    Scheme outer;
    outer.scale = scheme.globalScale;
    return mayHaveLoss(outer, parameters.back());
  }
  // Under a global scale that fits, the largest block is at the end by design.
  bool canSaturate =
      !scheme.hasGlobal() ||
      parameters.back().getBits(0) ==
          getFloatFormat(parameters.back().getElement()).getLargestBits();
  Suspects suspects(scheme, parameters);
  return llvm::any_of(llvm::seq(parameters[0].size()), [&](int64_t block) {
    return suspects.mayBeLost(block) || suspects.isNan(block) ||
           (canSaturate && suspects.maySaturate(block));
  });
}

Expected<std::string> reference::checkFinite(const HostTensor &source,
                                             bool allowLoss) {
  for (int64_t index : llvm::seq(source.size())) {
    auto value = float(getFloat(source, index));
    if (!std::isfinite(value))
      return refuseUnless(
          allowLoss,
          llvm::formatv("element {0} is {1} in f32, and no scheme holds a "
                        "value that isn't finite; repair it, or leave the "
                        "tensor in floats",
                        index, std::isnan(value) ? "NaN" : "infinite"));
  }
  return "";
}

Expected<std::string> reference::checkLoss(const HostTensor &source,
                                           const HostValue &quantized,
                                           Recipe recipe, bool allowLoss) {
  const Scheme &scheme = *quantized.scheme;
  Damage damage = findDamage(source, quantized, recipe.calibration);
  if (damage.notFinite)
    return checkFinite(source, allowLoss);
  if (damage.saturated)
    return refuseUnless(
        allowLoss,
        llvm::formatv("{0} of {1} blocks are too large for scales of {2}, "
                      "which saturate; {3}",
                      damage.saturated,
                      scheme.hasSuperBlocks() ? damage.nonzero
                                              : quantized.parts[1].size(),
                      stringifyEnum(scheme.hasSuperBlocks() ? scheme.globalScale
                                                            : scheme.scale),
                      suggestScheme(scheme)));
  if (!damage.lost)
    return "";
  return refuseUnless(
      allowLoss || 2 * damage.lost <= damage.nonzero,
      llvm::formatv("{0} of {1} nonzero blocks become all zeros, because {2}; "
                    "{3}",
                    damage.lost, damage.nonzero,
                    scheme.hasGlobal()
                        ? "an outlier makes the global scale too large for them"
                        : "they are too small for the type of the scales",
                    suggestScheme(scheme)));
}

int64_t reference::countLostBlocks(const HostTensor &source,
                                   const HostValue &quantized) {
  return findDamage(source, quantized, Calibration::MinMax).lost;
}
