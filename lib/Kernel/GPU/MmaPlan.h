//===- MmaPlan.h - How tensor cores multiply two formats ------------------===//

#ifndef QNT_LIB_KERNEL_GPU_MMAPLAN_H
#define QNT_LIB_KERNEL_GPU_MMAPLAN_H

#include "Kernel/Ops/Matmul/Family.h"
#include "Kernel/Target/GpuTarget.h"

#include <numeric>

namespace mlir::qnt {

/// `mma.sync`, `wgmma`, or the `mma.sync` that applies both sides' block
/// scales.
enum class MmaKind : uint8_t { Warp, Warpgroup, Scaled };

/// The right side of the matmul, called the weights here, is the tensor cores'
/// left operand. In a step along K, each of four threads holds `span`
/// consecutive elements of both sides.
struct MmaPlan {
  MmaPlan(const MatmulProblem &problem, const GpuTarget &gpu,
          MmaKind kind = MmaKind::Warp);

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
  int64_t getKPerFold(int64_t rows) const {
    return countFoldedSteps(rows) * getKPerStep();
  }
  /// Estimates the registers that one thread of the batch kernel needs. Tiles
  /// that need more than the SM allows would spill, so the cost model skips
  /// them.
  int64_t countRegisters(int64_t rows, int64_t columns, int64_t steps) const;
  int64_t getOperandBytes() const { return getInfo(operand).bytes; }
  int64_t getKPerWord() const { return 32 / weightBits; }
  int64_t getKPerStep() const { return 4 * span; }
  /// Scaled blocks have their places in a step, so there a thread has word t of
  /// each half, and not a span of neighbors.
  bool hasStridedSpans() const { return kind == MmaKind::Scaled; }
  int64_t getKPerStage() const { return stageBytes / getOperandBytes(); }
  bool isHalf() const { return getOperandBytes() == 2; }
  WgmmaForm getWgmmaForm() const {
    return {widensToFp8 ? ElementKind::F8E5M2 : operand, operand};
  }
  /// Bytes can't be scaled before they are multiplied. So many along K are
  /// summed before prefill scales them.
  int64_t getKPerPromotion() const {
    return segment == wholeAxis ? getKPerStage()
                                : std::gcd(segment, getKPerStage());
  }
  bool suitsPrefill() const {
    return getOperandBytes() > 1 ||
           getKPerPromotion() % (kind == MmaKind::Warpgroup ? 32 : 128) == 0;
  }
  /// Whether `length` is known to divide K.
  bool divides(int64_t length) const {
    return sizeK != dynamicExtent && sizeK % length == 0;
  }
  /// How many terms of the activations a term of the weights meets.
  int64_t countPartners(int64_t weightTerm) const {
    return std::min(lhsTerms, mostTerms - weightTerm);
  }
  /// Whether prefill adds partial sums to others in `f32`.
  bool promotes() const {
    return operand == ElementKind::F8E4M3FN ||
           (operand == ElementKind::I8 &&
            (segment != wholeAxis || hasSuperBlocks));
  }

  MmaKind kind;
  /// Why they can't. If it is empty, the rest holds.
  StringRef reason;
  /// `f16`, `bf16`, `i8`, E4M3, or for two plain sides `f32`.
  ElementKind operand;
  /// Activations that tensor cores don't take are *split*: each becomes a sum
  /// of `lhsTerms` numbers of `bf16`, every one 2^-8 of the one before. So do
  /// weights that `bf16` doesn't hold. Terms i and j of the two sides are
  /// multiplied if i + j < `mostTerms`. With two terms a side:
  ///
  ///   (x0 + x1) (w0 + w1)  ~  x0 w0 + x1 w0 + x0 w1
  bool isSplit = false;
  int64_t lhsTerms = 1, mostTerms = 1;
  /// Whether the activations are codes, whose scales the kernel applies.
  bool scalesLhs = false;
  /// Of weights that are scaled before they are multiplied.
  int64_t scaledWeightTerms = 1;
  /// Whether weights of 4 bits or fewer become E5M2, to meet FP8 activations.
  bool widensToFp8 = false;
  /// Whether the weights' bytes take their blocks' scales with them, relative
  /// to the greatest in a stage.
  bool foldsExponents = false;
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
  bool hasSuperBlocks = false, hasZeros = false;

private:
  void planSplit(const MatmulProblem &problem);
  void planPanels(const MatmulProblem &problem, const GpuTarget &gpu);
  void planScaled(const MatmulProblem &problem);
};

/// The obstacle, and the test of a tiling, that the kernels for many rows
/// share.
StringRef findPrefillObstacle(const MmaPlan &plan);
StringRef checkPrefillTiling(const MatmulProblem &problem, const GpuTarget &gpu,
                             KernelAttr kernel);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_MMAPLAN_H
