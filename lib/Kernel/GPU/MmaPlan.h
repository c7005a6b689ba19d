//===- MmaPlan.h - How tensor cores multiply two formats ------------------===//

#ifndef QNT_LIB_KERNEL_GPU_MMAPLAN_H
#define QNT_LIB_KERNEL_GPU_MMAPLAN_H

#include "Kernel/Ops/Matmul/Family.h"
#include "Kernel/Target/GpuTarget.h"

namespace mlir::qnt {

/// The right side of the matmul, called the weights here, is the tensor cores'
/// left operand. In a step along K, each of four threads holds `span`
/// consecutive elements of both sides.
struct MmaPlan {
  MmaPlan(const MatmulProblem &problem, const GpuTarget &gpu);

  /// The bytes of one row's activations that a stage of prefill holds.
  static constexpr int64_t stageBytes = 128;

  /// Rows of sums in shared memory are this much longer, to spread over banks.
  static constexpr int64_t rowPadding = 4;
  /// For so many tiles of sums, with room to align them and for barriers.
  static int64_t countSharedBytes(int64_t rows, int64_t columns,
                                  int64_t tiles) {
    return 4 * tiles * rows * (columns + rowPadding) + 2048;
  }

  /// The right operand of `mma.sync` has eight rows. With fewer rows of
  /// activations, the spare ones take the same rows at later steps along K,
  /// which are then *folded*: they share one load of activations and one of
  /// scales. With one row of `int4`, for example, operand row r has the
  /// activations of block r, and only its product with that block's weights is
  /// kept. The count is 1 if none fold.
  int64_t countFoldedSteps(int64_t rows) const;
  /// Estimates the registers that one thread of the batch kernel needs. Tiles
  /// that need more than the SM allows would spill, so the cost model skips
  /// them.
  int64_t countRegisters(int64_t rows, int64_t columns, int64_t steps) const;
  int64_t getOperandBytes() const { return getInfo(operand).bytes; }
  int64_t getKPerWord() const { return 32 / weightBits; }
  int64_t getKPerStep() const { return 4 * span; }
  int64_t getKPerStage() const { return stageBytes / getOperandBytes(); }
  bool isHalf() const { return getOperandBytes() == 2; }
  /// Bytes can't be scaled before they are multiplied, only between stages.
  bool suitsPrefill() const {
    return getOperandBytes() > 1 || segment == wholeAxis ||
           segment % getKPerStage() == 0;
  }
  /// Whether `length` is known to divide K.
  bool divides(int64_t length) const {
    return sizeK != dynamicExtent && sizeK % length == 0;
  }
  /// Whether prefill adds each stage's sums to others in `f32`.
  bool promotes() const {
    return operand == ElementKind::F8E4M3FN ||
           (operand == ElementKind::I8 && segment != wholeAxis);
  }

  /// Why they can't. If it is empty, the rest holds.
  StringRef reason;
  /// `f16`, `bf16`, `i8`, E4M3, or for two plain sides `f32`.
  ElementKind operand;
  /// K may be dynamic.
  int64_t sizeK, span = 0;
  /// See `getSegmentLength`.
  int64_t segment = wholeAxis;
  /// What one weight takes in its word, and what one block's parameters do.
  int64_t weightBits = 0, parameterBytes = 0;
  /// Whether weights of 16 bits can be multiplied before they are scaled.
  bool canBeUnscaled = false;
  /// Whether the weights are plain floats, and if so whether they are [N, K].
  bool isPlain, kIsLast;

private:
  void planPanels(const MatmulProblem &problem, const GpuTarget &gpu);
};

/// The obstacle, and the test of a tiling, that the kernels for many rows
/// share.
StringRef findPrefillObstacle(const MatmulProblem &problem,
                              const GpuTarget &gpu);
StringRef checkPrefillTiling(const MatmulProblem &problem, const GpuTarget &gpu,
                             KernelAttr kernel);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_MMAPLAN_H
