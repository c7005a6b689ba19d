//===- Storage.cpp - The plain tensors that hold a quantized one ----------===//

#include "qnt/Format/Storage.h"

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
                              int64_t depth) {
  int64_t length = 0;
  for (int64_t block : {lhsBlock, rhsBlock})
    if (countGroups(depth, block) > 1 ||
        countGroups(depth, block) == dynamicExtent)
      length = std::gcd(length, block);
  return length ? length : wholeAxis;
}

TensorSpec StoragePart::getSpec(ArrayRef<int64_t> logicalShape) const {
  TensorSpec spec{{}, element};
  for (auto [axis, divisor] : extents)
    spec.shape.push_back(axis ? countGroups(logicalShape[*axis], divisor)
                              : divisor);
  return spec;
}

static SmallVector<StorageExtent, 4> divideAxes(ArrayRef<int64_t> divisors) {
  SmallVector<StorageExtent, 4> extents;
  for (auto [axis, divisor] : llvm::enumerate(divisors))
    extents.push_back({int64_t(axis), divisor});
  return extents;
}

static SmallVector<StorageExtent, 4>
inPanels(MatrixAxes axes, int64_t rank, int64_t depthDivisor, int64_t each) {
  SmallVector<StorageExtent, 4> extents = divideAxes(Shape(rank - 2, 1));
  extents.push_back({axes.getRowAxis(rank), PanelLayout::rows});
  extents.push_back({axes.getDepthAxis(rank), depthDivisor});
  extents.push_back({std::nullopt, each * PanelLayout::rows});
  return extents;
}

SmallVector<StoragePart, 4>
qnt::getStorageParts(const Scheme &scheme, int64_t rank,
                     std::optional<PanelLayout> layout) {
  StoragePart codes{"codes", scheme.getUnitKind(),
                    divideAxes(scheme.getUnitExtents(rank))};
  SmallVector<StorageExtent, 4> grid;
  if (layout) {
    codes.element = ElementKind::I32;
    codes.extents =
        inPanels(*layout, rank, layout->stepDepth, layout->getWordsPerStep());
    grid = inPanels(*layout, rank, getBlockExtent(scheme, !layout->depthIsLast),
                    1);
  } else if (scheme.level != LevelKind::Tensor) {
    grid = divideAxes(scheme.getBlockExtents(rank));
  }
  SmallVector<StoragePart, 4> parts = {
      codes, {"scales", getElementKind(scheme.scale), grid}};
  if (scheme.hasZeros())
    parts.push_back({"zeros", scheme.getZerosKind(), grid});
  if (std::optional<ElementKind> kind = scheme.getGlobalKind())
    parts.push_back({"global", *kind, {}});
  return parts;
}

Shape qnt::getScalesShape(const Scheme &scheme, ArrayRef<int64_t> shape) {
  return getStorageParts(scheme, shape.size())[1].getSpec(shape).shape;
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
