//===- Problem.h - What the choice of a matmul kernel depends on ----------===//

#ifndef QNT_LIB_KERNEL_OPS_MATMUL_PROBLEM_H
#define QNT_LIB_KERNEL_OPS_MATMUL_PROBLEM_H

#include "Dialect/Storage/StorageOps.h"
#include "Format/Panels.h"

namespace mlir::qnt {

/// Extents may be dynamic.
struct MatmulProblem {
  explicit MatmulProblem(MatmulOpInterface op);
  explicit MatmulProblem(StorageMatmulOp op);

  bool isTernary() const { return rhs && rhs->isTernary(); }
  /// Ternary weights in their store are rearranged into panels in each call.
  bool readsPanels() const { return layout || isTernary(); }
  /// See `multipliesCodes`.
  bool hasIntegerLhs() const { return rhs && multipliesCodes(lhs, *rhs); }
  /// See `getSegmentLength`.
  int64_t getSegment() const;
  PanelForm getForm() const { return layout ? layout->form : PanelForm::Words; }

  /// Null for plain floats, whose type is then the element. Super-blocks are
  /// flattened unless panels can hold them.
  const Scheme *lhs, *rhs;
  ElementKind lhsElement, rhsElement;
  bool kIsLast;
  /// Absent for a right side in its store.
  std::optional<PanelLayout> layout;
  /// The rows of the left side that share one matrix of the right.
  int64_t rows;
  int64_t columns, sizeK;
  bool hasRhsBatches;
  /// How many experts a routed matmul is expected to use, or else 0. Its `rows`
  /// are those of `estimateRoutedRows`.
  int64_t experts = 0;
  /// Whether the function makes the left side, so that a kernel might instead.
  bool isLhsMadeHere = false;
  /// Whether a `qnt.quantize` makes the left side, and any calibration that it
  /// has to do for that.
  bool isLhsQuantizedHere = false;
  std::optional<Calibration> lhsCalibration;

private:
  void setShapes(ArrayRef<int64_t> left, ArrayRef<int64_t> right);
  void setRoutes(ArrayRef<int64_t> result, int64_t allExperts);
};

/// False for a dynamic extent.
inline bool isAtMost(int64_t extent, int64_t limit) {
  return extent != dynamicExtent && extent <= limit;
}

/// Whether a GPU's block has the registers for a whole row of the left side,
/// which it needs to compute or to quantize one.
inline bool isHeldByBlock(int64_t sizeK) {
  return sizeK > 0 && isAtMost(sizeK, 16384);
}

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MATMUL_PROBLEM_H
