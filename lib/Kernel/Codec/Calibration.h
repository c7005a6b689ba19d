//===- Calibration.h - From a block's elements to its parameters ----------===//

#ifndef QNT_LIB_KERNEL_CODEC_CALIBRATION_H
#define QNT_LIB_KERNEL_CODEC_CALIBRATION_H

#include "Views.h"

namespace mlir::qnt {

/// The order in which a mean's magnitudes are summed, which docs/numerics.md
/// fixes: in lanes within a piece, by piece within a stretch, and by stretch.
inline constexpr int64_t sumLanes = 32, sumPieceLength = 4096,
                         stretchPieces = 64;

/// A block's scale before it is rounded, and the low end of its range.
struct IdealBlock {
  Expr scale, low;
};

/// Of the two, the first that has the largest magnitude. It is NaN from the
/// first value on that isn't finite.
Expr keepExtreme(Expr sofar, Expr value);

/// The stored form of an offset that is a float.
Expr storeOffset(Expr offset, const Scheme &scheme);

/// See `Parameters::reciprocal`.
Expr hasSafeReciprocal(IdealBlock ideal, Parameters stored);
Parameters withReciprocal(Parameters parameters);

/// The arithmetic of calibration. A summary is the largest magnitude, both ends
/// of the range, or the sum of magnitudes, to which `ternary` adds the largest
/// and the least nonzero one. The sum is an `f64`. Every other part is an `i32`
/// key whose maximum is wanted. The one key of `signed_max` is an `i64`: the
/// magnitude, then the place in reverse, and then the sign.
class Calibrator {
public:
  Calibrator(Emitter &e, const Scheme &scheme, Recipe recipe)
      : e(e), scheme(scheme), recipe(recipe) {}

  Calibration getCalibration() const { return recipe.calibration; }
  /// Whether summaries must be combined in one order, as sums of floats must.
  bool isOrdered() const { return takesMean(recipe.calibration); }

  /// Whether a summary is the largest magnitude.
  bool needsOnlyLargest() const {
    return !dependsOnOrder(recipe.calibration) && !scheme.hasZeros();
  }

  Exprs getIdentity(int64_t lanes) const;
  /// Each lane's own summary. Lanes that don't exist must be zero. Any last
  /// position of the run must grow with the order of a block's elements.
  Exprs summarize(Expr values, const Run &run) const;
  Expr combine(Expr a, Expr b) const {
    return a.getElementType() == e.f64 ? a + b : max(a, b);
  }
  Exprs combine(Exprs a, const Exprs &b) const;
  /// Combines the lanes.
  Exprs fold(Exprs summary) const;

  /// `count` is the block's number of elements.
  IdealBlock finish(const Exprs &summary, Expr count) const;
  /// The stored form of the scale.
  Expr storeScale(IdealBlock block, Expr global = {}) const;
  /// The stored form of the zero, given the scale in effect.
  Expr storeZero(IdealBlock block, Expr scale) const;
  /// Writes the parameters of `count` consecutive blocks from number `first`,
  /// one for each lane, and gives those that are in effect.
  Parameters store(IdealBlock blocks, const ParameterView &to, Expr first,
                   Expr count) const;
  /// The stored form of the global scale, given the largest ideal scale.
  Expr storeGlobal(Expr largest) const;

private:
  IdealBlock finishRange(const Exprs &summary) const;
  Expr finishMean(const Exprs &summary, Expr count) const;

  Emitter &e;
  const Scheme &scheme;
  Recipe recipe;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CODEC_CALIBRATION_H
