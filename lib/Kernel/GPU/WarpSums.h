//===- WarpSums.h - A warp's products for few rows ------------------------===//

#ifndef QNT_LIB_KERNEL_GPU_WARPSUMS_H
#define QNT_LIB_KERNEL_GPU_WARPSUMS_H

#include "WarpColumns.h"

namespace mlir::qnt {

/// Multiplies a warp's columns by a tile's rows, a *stretch* of K at a time.
/// A stretch is some steps, or some folds of steps.
class WarpSums {
public:
  /// It is made in the kernel.
  static std::unique_ptr<WarpSums> create(const MmaMatmul &matmul,
                                          const WarpColumns &columns,
                                          Expr batch, Expr firstRow);
  virtual ~WarpSums() = default;

  virtual Exprs getEmpty() const = 0;
  /// Adds stretch `index`. All its loads from global memory start before any is
  /// used, which hides their latency.
  virtual Exprs add(Expr index, int64_t steps, bool isAligned,
                    Exprs totals) const = 0;
  /// Gives the sums as `WarpColumns::storeAccumulators` takes them.
  virtual Exprs finish(Exprs totals) const { return totals; }
};

/// See `MmaPlan::countFoldedSteps`.
std::unique_ptr<WarpSums> createFoldedSums(const MmaMatmul &matmul,
                                           const WarpColumns &columns,
                                           Expr batch, Expr firstRow);

/// For `MmaKind::Scaled`. A stretch is one step.
std::unique_ptr<WarpSums> createScaledSums(const MmaMatmul &matmul,
                                           const WarpColumns &columns,
                                           Expr batch, Expr firstRow);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_WARPSUMS_H
