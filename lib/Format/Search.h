//===- Search.h - The candidates that `search` tries ----------------------===//
//
// docs/numerics.md describes the search. The reference and the kernels share
// only these lists and constants.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_FORMAT_SEARCH_H
#define QNT_LIB_FORMAT_SEARCH_H

#include "qnt/Format/Scheme.h"

namespace mlir::qnt {

/// Kernels keep blocks of up to so many elements at hand while they search.
inline constexpr int64_t longestStagedBlock = 256;

/// An element that is `u` times its block's largest magnitude weighs this plus
/// u^2. With equal weights, large elements are clipped, and models get worse.
inline constexpr float leastSearchWeight = 0.125F;

/// Under powers of two, those weights would always choose the coarser scale.
inline bool weighsEqually(const Scheme &scheme) {
  return scheme.scale == ScaleKind::UE8M0;
}

/// What the largest float scale is stored as under a second level. `search`
/// leaves room above that, for mapping a largest value to 4 in place of 6.
float getScaleLimit(const Scheme &scheme, Calibration calibration);

/// The least and the greatest value that a code stands for.
std::pair<float, float> getValueRange(const Scheme &scheme);

/// Scales of 8 bits are too coarse to be fitted. Their neighbors are tried.
inline bool hasCoarseScales(const Scheme &scheme) {
  return scheme.scale == ScaleKind::UE8M0 || scheme.scale == ScaleKind::UE4M3;
}

/// The values that a block's extreme is mapped to in turn. With offsets, they
/// are the numbers of steps that its range is cut into.
SmallVector<float> listSearchEnds(const Scheme &scheme);

/// How a coarse or an integer scale is rounded before its neighbors are tried.
inline ScaleRounding getSearchRounding(const Scheme &scheme) {
  return scheme.scale == ScaleKind::UE8M0 ? ScaleRounding::Up
                                          : ScaleRounding::Nearest;
}

/// The least and the greatest that such a scale may become, as it is stored.
std::pair<int64_t, int64_t> getStoredScaleRange(const Scheme &scheme);

/// What is added in turn to a coarse or an integer scale, as it is stored.
ArrayRef<int> listScaleSteps(const Scheme &scheme);

} // namespace mlir::qnt

#endif // QNT_LIB_FORMAT_SEARCH_H
