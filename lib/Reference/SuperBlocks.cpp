//===- SuperBlocks.cpp - Scales under the scales of super-blocks ----------===//

#include "SuperBlocks.h"

#include "Search.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

namespace {
/// The planes of a tensor with super-blocks, by the numbers of its blocks.
class Planes {
public:
  Planes(ArrayRef<HostTensor> parameters, const Scheme &scheme,
         ArrayRef<int64_t> shape)
      : blocks(shape, scheme.getBlockExtents(shape.size())),
        superBlocks(blocks.counts,
                    getBlocksPerSuperBlock(scheme, shape.size())),
        scales(parameters.front()), global(parameters.back()), scheme(scheme) {}

  /// What a super-block multiplies the stored scales and offsets by.
  BlockParameters getFactors(int64_t superBlock) const {
    if (!scheme.hasIntegerOffsets())
      return {float(getFloat(global, superBlock)), 0};
    return {float(getFloat(global, 2 * superBlock)),
            float(getFloat(global, 2 * superBlock + 1))};
  }
  StoredParameters get(int64_t block) const;
  void set(int64_t block, StoredParameters stored);

  Grid blocks, superBlocks;
  HostTensor scales, global;

private:
  /// The byte that has a bit of a block's integers, and its place there.
  std::pair<int64_t, unsigned> findBit(int64_t block, unsigned bit) const {
    int64_t length = blocks.counts.back();
    int64_t number = block % length * scheme.getParameterBits() + bit;
    return {block / length * scales.getShape().back() + number / 8, number % 8};
  }

  const Scheme &scheme;
};
} // namespace

StoredParameters Planes::get(int64_t block) const {
  const ValueInfo *integer = getIntegerInfo(scheme.scale);
  if (!integer)
    return {int64_t(scales.getBits(block)), 0};
  int64_t field = 0;
  for (unsigned bit = 0; bit < scheme.getParameterBits(); ++bit) {
    auto [byte, place] = findBit(block, bit);
    field |= int64_t(scales.getBits(byte) >> place & 1) << bit;
  }
  return {integer->isUnsigned() ? field % (1 << integer->bits)
                                : llvm::SignExtend64(field, integer->bits),
          field >> integer->bits};
}

void Planes::set(int64_t block, StoredParameters stored) {
  const ValueInfo *integer = getIntegerInfo(scheme.scale);
  if (!integer)
    return scales.setBits(block, stored.scale);
  uint64_t field = (stored.scale & llvm::maxUIntN(integer->bits)) |
                   stored.offset << integer->bits;
  for (unsigned bit = 0; bit < scheme.getParameterBits(); ++bit) {
    auto [byte, place] = findBit(block, bit);
    scales.setBits(byte, scales.getBits(byte) | (field >> bit & 1) << place);
  }
}

std::vector<BlockParameters>
reference::decodeSuperBlocks(ArrayRef<HostTensor> parameters,
                             const Scheme &scheme, ArrayRef<int64_t> shape) {
  Planes planes(parameters, scheme, shape);
  std::vector<BlockParameters> result;
  forEachPosition(planes.blocks.counts, [&](ArrayRef<int64_t> at, int64_t i) {
    result.push_back(multiplyOut(
        planes.get(i), planes.getFactors(planes.superBlocks.find(at)), scheme));
    if (scheme.mode == ModeKind::ZeroPoint)
      result.back().zero = float(parameters[1].getInteger(i));
  });
  return result;
}

/// Integer offsets can't be positive, so such a block's range starts at 0.
static BlockParameters reachZero(BlockParameters block, const Scheme &scheme) {
  if (!scheme.hasIntegerOffsets() || !(block.zero > 0))
    return block;
  return {std::min(block.scale + block.zero / float(scheme.getValueInfo().max),
                   FLT_MAX),
          0};
}

/// The stored scale of a super-block, from the first of its blocks' numbers
/// that has the largest magnitude.
static uint64_t findFactor(ArrayRef<float> numbers, const Scheme &scheme,
                           Recipe recipe) {
  float extreme = 0;
  for (float number : numbers) {
    if (!std::isfinite(number))
      return encodeScale(NAN, scheme.globalScale, ScaleRounding::Up);
    if (std::abs(number) > std::abs(extreme))
      extreme = number;
  }
  const ValueInfo *integer = getIntegerInfo(scheme.scale);
  if (!integer)
    return encodeGlobal(std::abs(extreme), scheme, recipe.calibration);
  float factor = extreme == 0 ? 0
                 : integer->isUnsigned()
                     ? std::abs(extreme) / float(integer->max)
                     : extreme / float(integer->min);
  return encodeScale(factor, scheme.globalScale, ScaleRounding::Up);
}

Error reference::calibrateSuperBlocks(const HostTensor &source,
                                      const Scheme &scheme, Recipe recipe,
                                      const GivenParameters &given,
                                      MutableArrayRef<HostTensor> parameters) {
  ArrayRef<int64_t> shape = source.getShape();
  Planes planes(parameters, scheme, shape);
  bool searches = recipe.calibration == Calibration::Search;
  auto search = [&](int64_t block) {
    return BlockSearch(source, given.importance, planes.blocks, block, scheme);
  };
  std::vector<BlockParameters> ideals;
  if (searches && !hasCoarseScales(scheme)) {
    forEachPosition(planes.blocks.counts, [&](ArrayRef<int64_t>, int64_t i) {
      ideals.push_back(search(i).fit());
    });
  } else {
    Recipe first = recipe;
    first.calibration = searches ? Calibration::MinMax : recipe.calibration;
    auto flat = calibrate(source, scheme.flatten(), first, {});
    if (!flat)
      return flat.takeError();
    ideals = decodeParameters(*flat, scheme.flatten(), shape);
    if (scheme.mode == ModeKind::ZeroPoint)
      parameters[1] = (*flat)[1];
  }

  ScaleRounding rounding =
      searches ? getSearchRounding(scheme) : recipe.scaleRounding;
  const Grid &groups = planes.superBlocks;
  forEachPosition(groups.counts, [&](ArrayRef<int64_t>, int64_t group) {
    std::vector<float> scales, offsets;
    groups.forEachElement(group, [&](ArrayRef<int64_t>, int64_t block) {
      ideals[block] = reachZero(ideals[block], scheme);
      scales.push_back(ideals[block].scale);
      offsets.push_back(ideals[block].zero);
    });
    int64_t first = scheme.hasIntegerOffsets() ? 2 * group : group;
    planes.global.setBits(first, findFactor(scales, scheme, recipe));
    if (scheme.hasIntegerOffsets())
      planes.global.setBits(first + 1, findFactor(offsets, scheme, recipe));
    BlockParameters factors = planes.getFactors(group);
    groups.forEachElement(group, [&](ArrayRef<int64_t>, int64_t block) {
      StoredParameters stored =
          divideOut(ideals[block], factors, scheme, rounding);
      planes.set(block,
                 searches ? search(block).settle(stored, factors) : stored);
    });
  });
  return Error::success();
}
