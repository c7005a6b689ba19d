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

static constexpr int64_t shortestSegment = 16;

SumPlan::SumPlan(const Scheme *lhs, const Scheme *rhs, bool transposeRhs,
                 int64_t depth) {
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

bool qnt::multipliesCodes(const Scheme *lhs, const Scheme &rhs) {
  return lhs && lhs->isSymmetricInteger() && WeightBytes::of(rhs) &&
         (rhs.isTernary() || getBlockExtent(*lhs, 0) >= shortestSegment);
}

bool qnt::suitsTables(const Scheme *lhs, const Scheme &rhs, PanelForm form,
                      int64_t segment) {
  if (!rhs.isTernary() || form != PanelForm::Words)
    return false;
  // Sums are scaled between steps of 32, and integer ones must fit in 16 bits.
  double largest = multipliesCodes(lhs, rhs) ? -lhs->getValueInfo().min : 0;
  return segment == wholeAxis || (segment % 32 == 0 && segment >= 64 &&
                                  double(segment) * largest <= INT16_MAX);
}
