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

/// Whether each block of the GPU's vector kernel quantizes the left side for
/// itself, which for one row and up to 14 MiB of weights beats another kernel.
bool quantizesInEachBlock(const Scheme &lhs, Calibration calibration,
                          ArrayRef<int64_t> lhsShape, int64_t columns);

/// How tensor cores multiply by weights in panels. The weights are their left
/// operand. In a step along K, each of four threads holds `span` consecutive
/// elements of both sides.
struct MmaPlan {
  /// `lhs` is null for plain activations of type `element`.
  MmaPlan(const Scheme *lhs, ElementKind element, const Scheme &rhs,
          bool depthIsLast, int64_t depth, bool multipliesFp8);

  /// The bytes of one row's activations that a stage of prefill holds.
  static constexpr int64_t stageBytes = 128;

  /// Rows of sums in shared memory are this much longer, to spread over banks.
  static constexpr int64_t rowPadding = 4;
  /// For so many tiles of sums, with room to align them and for barriers.
  static int64_t countSharedBytes(int64_t rows, int64_t columns,
                                  int64_t tiles) {
    return 4 * tiles * rows * (columns + rowPadding) + 2048;
  }

  /// Tensor cores have room for eight rows. With fewer, each place can take one
  /// row at one scale, and so many steps then share their activations' load and
  /// their scales'. It is 1 where they don't.
  int64_t countFoldedSteps(int64_t rows) const;
  /// About how many a thread of the batch kernel needs.
  int64_t countRegisters(int64_t rows, int64_t columns, int64_t steps) const;
  int64_t getOperandBytes() const { return getInfo(operand).bytes; }
  int64_t getStepDepth() const { return 4 * span; }
  int64_t getStageDepth() const { return stageBytes / getOperandBytes(); }
  bool isHalf() const { return getOperandBytes() == 2; }
  /// Bytes can't be scaled before they are multiplied, only between stages.
  bool suitsPrefill() const {
    return isHalf() || segment == wholeAxis || segment % getStageDepth() == 0;
  }
  /// Whether prefill adds each stage's sums to others in `f32`.
  bool promotes() const {
    return operand == ElementKind::F8E4M3FN ||
           (operand == ElementKind::I8 && segment != wholeAxis);
  }

  /// Why they can't. If it is empty, the rest holds.
  StringRef reason;
  /// `f16`, `bf16`, `i8` or E4M3.
  ElementKind operand;
  int64_t depth, span = 0;
  /// See `getSegmentLength`.
  int64_t segment = wholeAxis;
  /// What one weight takes in its word, and what one block's parameters do.
  int64_t weightBits = 0, parameterBytes = 0;
  /// Whether weights of 16 bits can be multiplied before they are scaled.
  bool canBeUnscaled = false;
};

} // namespace mlir::qnt

#endif // QNT_FORMAT_PLANS_H
