//===- Storage.cpp - The plain tensors that hold a quantized one ----------===//

#include "qnt/Format/Storage.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

int64_t qnt::countGroups(int64_t extent, int64_t divisor) {
  if (divisor == wholeAxis)
    return 1;
  return extent == dynamicExtent ? extent
                                 : llvm::divideCeilSigned(extent, divisor);
}

int64_t qnt::getSegmentLength(int64_t lhsBlock, int64_t rhsBlock,
                              int64_t sizeK) {
  int64_t length = 0;
  for (int64_t block : {lhsBlock, rhsBlock})
    if (countGroups(sizeK, block) > 1 ||
        countGroups(sizeK, block) == dynamicExtent)
      length = std::gcd(length, block);
  return length ? length : wholeAxis;
}

int64_t StorageExtent::count(int64_t logicalExtent) const {
  int64_t groups = countGroups(logicalExtent, divisor);
  if (groups == dynamicExtent)
    return groups;
  // A count that saturates is refused as too large.
  uint64_t total = llvm::SaturatingMultiplyAdd<uint64_t>(
      groups / denominator, numerator,
      llvm::divideCeil(groups % denominator * numerator, denominator));
  return groups < 0 ? groups : int64_t(std::min<uint64_t>(total, INT64_MAX));
}

int64_t StorageExtent::getGrain() const {
  return int64_t(std::min<uint64_t>(
      llvm::SaturatingMultiply<uint64_t>(
          divisor, denominator / std::gcd(numerator, denominator)),
      wholeAxis));
}

TensorSpec StoragePart::getSpec(ArrayRef<int64_t> logicalShape) const {
  TensorSpec spec{{}, element};
  for (const StorageExtent &extent : extents)
    spec.shape.push_back(extent.axis ? extent.count(logicalShape[*extent.axis])
                                     : extent.divisor);
  return spec;
}

static SmallVector<StorageExtent, 4> divideAxes(ArrayRef<int64_t> divisors) {
  SmallVector<StorageExtent, 4> extents;
  for (auto [axis, divisor] : llvm::enumerate(divisors))
    extents.push_back({int64_t(axis), divisor});
  return extents;
}

SmallVector<Plane, 2> qnt::getBlockPlanes(const Scheme &scheme) {
  SmallVector<Plane, 2> planes = {Plane::Scales};
  if (scheme.hasZeros() && !scheme.hasIntegerOffsets())
    planes.push_back(Plane::Zeros);
  return planes;
}

SmallVector<Plane, 4> qnt::getPlanes(const Scheme &scheme) {
  SmallVector<Plane, 4> planes = {Plane::Codes};
  llvm::append_range(planes, getBlockPlanes(scheme));
  if (scheme.hasGlobal() || scheme.hasSuperBlocks())
    planes.push_back(Plane::Global);
  return planes;
}

StringLiteral qnt::getName(Plane plane) {
  constexpr StringLiteral names[] = {"codes", "scales", "zeros", "global"};
  return names[int(plane)];
}

static StoragePart getPart(const Scheme &scheme, int64_t rank, Plane plane) {
  SmallVector<StorageExtent, 4> blocks;
  if (scheme.level != LevelKind::Tensor)
    blocks = divideAxes(scheme.getBlockExtents(rank));
  switch (plane) {
  case Plane::Codes: {
    SmallVector<StorageExtent, 4> units =
        divideAxes(scheme.getUnitExtents(rank));
    if (int64_t axis = rank + scheme.packedAxis; scheme.crossesWords())
      units[axis] = {axis, 1, scheme.getValueInfo().bits, 32};
    return {getName(plane), scheme.getUnitKind(), units};
  }
  case Plane::Scales:
    if (unsigned bits = scheme.getParameterBits())
      blocks.back() = {rank - 1, blocks.back().divisor, bits, 8};
    return {getName(plane), getElementKind(scheme.scale), blocks};
  case Plane::Zeros:
    return {getName(plane), scheme.getZerosKind(), blocks};
  case Plane::Global:
    blocks.clear();
    if (scheme.hasSuperBlocks()) {
      blocks = divideAxes(scheme.getSuperBlockExtents(rank));
      blocks.back().numerator += scheme.hasIntegerOffsets();
    }
    return {getName(plane), getElementKind(scheme.globalScale), blocks};
  }
  llvm_unreachable("unknown plane");
}

SmallVector<StoragePart, 4> qnt::getStorageParts(const Scheme &scheme,
                                                 int64_t rank) {
  return llvm::map_to_vector<4>(getPlanes(scheme), [&](Plane plane) {
    return getPart(scheme, rank, plane);
  });
}

Shape qnt::getScalesShape(const Scheme &scheme, ArrayRef<int64_t> shape) {
  return getPart(scheme, int64_t(shape.size()), Plane::Scales)
      .getSpec(shape)
      .shape;
}

Shape qnt::getBlocksPerSuperBlock(const Scheme &scheme, int64_t rank) {
  Shape counts = scheme.getSuperBlockExtents(rank);
  for (auto [count, block] : llvm::zip(counts, scheme.getBlockExtents(rank)))
    count = count == wholeAxis ? count : count / block;
  return counts;
}

std::optional<int64_t> qnt::getStorageBytes(const Scheme &scheme,
                                            ArrayRef<int64_t> shape) {
  int64_t total = 0;
  for (const StoragePart &part : getStorageParts(scheme, shape.size())) {
    Shape factors = part.getSpec(shape).shape;
    factors.push_back(getInfo(part.element).bytes);
    std::optional<int64_t> bytes = countElements(factors);
    if (!bytes || llvm::AddOverflow(total, *bytes, total))
      return std::nullopt;
  }
  return total;
}
