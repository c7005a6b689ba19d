//===- Plans.h - Choices that kernels make and remarks explain ------------===//

#ifndef QNT_FORMAT_PLANS_H
#define QNT_FORMAT_PLANS_H

#include "qnt/Format/Scheme.h"

namespace mlir::qnt {

/// Whether blocks of `width` elements are summarized side by side, a block in
/// each of `lanes` lanes.
bool formsGroups(int64_t width, int64_t lanes, Calibration calibration);

/// Why calibrating and encoding must each read the source from memory. Empty if
/// one pass does both. Finding a global scale takes another.
StringRef findWhyTwoPasses(const Scheme &scheme, int64_t rank, int64_t lanes,
                           Calibration calibration);

/// How a matmul that decodes its operands sums. Null schemes are plain floats.
struct SumPlan {
  SumPlan(const Scheme *lhs, const Scheme *rhs, bool transposeRhs,
          int64_t depth);

  /// Whether codes are multiplied and summed exactly, and scaled afterwards.
  bool sumsIntegers = false;
  /// The stretch of K that one such sum covers. See `getSegmentLength`.
  int64_t segment = wholeAxis;
  /// Set if it doesn't sum integers.
  StringRef reason;
};

/// Whether kernels on panels multiply integers. Else they dequantize the left
/// side, whose scheme is null if it is plain.
bool multipliesCodes(const Scheme *lhs, const Scheme &rhs);

/// Whether the CPU's table kernel can compute a matmul.
bool suitsTables(const Scheme *lhs, const Scheme &rhs, PanelForm form,
                 int64_t segment);

} // namespace mlir::qnt

#endif // QNT_FORMAT_PLANS_H
