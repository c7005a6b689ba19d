//===- Plans.cpp - Choices that kernels make and remarks explain ----------===//

#include "qnt/Format/Plans.h"

#include "qnt/Format/Storage.h"

using namespace mlir;
using namespace mlir::qnt;

bool qnt::formsGroups(int64_t width, int64_t lanes, Calibration calibration) {
  return calibration != Calibration::AbsMean && lanes > 1 && width > 1 &&
         width <= 256 && (width % lanes == 0 || lanes % width == 0);
}

StringRef qnt::findWhyTwoPasses(const Scheme &scheme, int64_t rank,
                                int64_t lanes, Calibration calibration) {
  if (scheme.level == LevelKind::Tensor)
    return "one scale covers the whole tensor";
  if (scheme.block.size() > 1)
    return "blocks span several lines";
  if (scheme.packedAxis != -1)
    return "units span several lines";
  int64_t width = scheme.block.back();
  if (width == 1)
    return "blocks are single elements";
  if (rank == 1 && width > 4096)
    return "the blocks are few and large, so threads share them";
  if (width != wholeAxis && width % scheme.getValuesPerUnit() != 0 &&
      !formsGroups(width, lanes, calibration))
    return "units span several blocks";
  return "";
}

static int64_t getBlockExtent(const Scheme &scheme, size_t fromEnd) {
  if (scheme.level == LevelKind::Tensor)
    return wholeAxis;
  return fromEnd < scheme.block.size() ? scheme.block.rbegin()[fromEnd] : 1;
}

SumPlan::SumPlan(const Scheme *lhs, const Scheme *rhs, bool transposeRhs,
                 int64_t depth) {
  constexpr int64_t shortestSegment = 16;
  if (!lhs || !rhs || !lhs->isSymmetricInteger() ||
      !rhs->isSymmetricInteger()) {
    reason = "not both sides are symmetric integers";
    return;
  }
  int64_t length = getSegmentLength(getBlockExtent(*lhs, 0),
                                    getBlockExtent(*rhs, !transposeRhs), depth);
  sumsIntegers = length >= shortestSegment;
  if (sumsIntegers)
    segment = length;
  else
    reason = "a scale changes within every 16 elements of K";
}
