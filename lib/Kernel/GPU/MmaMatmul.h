//===- MmaMatmul.h - What the kernels on tensor cores share ---------------===//

#ifndef QNT_LIB_KERNEL_GPU_MMAMATMUL_H
#define QNT_LIB_KERNEL_GPU_MMAMATMUL_H

#include "Fragments.h"
#include "GpuSchedule.h"
#include "Kernel/Codec/Panels.h"
#include "Kernel/Ops/Matmul/Product.h"
#include "LeftRows.h"

namespace mlir::qnt {

/// One row of the activations in a stage.
inline constexpr int64_t lineBytes = MmaPlan::stageBytes;
inline constexpr int64_t chunkBytes = 16, chunks = lineBytes / chunkBytes;

/// Where a stage has a chunk of a line. The same chunk of eight lines then lies
/// in different banks.
inline Expr swizzle(Expr line, Operand chunk) {
  return line * lineBytes + (line % chunks ^ chunk) * chunkBytes;
}

/// A place along K: `offset` and `own` past the start of stretch `index`, where
/// stretches are `length` long. Only `own` differs within a warp, and it is
/// under one step.
struct KPosition {
  Expr get() const { return index * length + offset + own; }
  Expr findBlock(int64_t block) const;

  Expr index;
  int64_t length, offset;
  Expr own;
  int64_t step;
};

class MmaMatmul : public Product {
public:
  /// A kernel that `isStaged` takes its activations from shared memory.
  MmaMatmul(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
            bool isStaged, MmaKind kind = MmaKind::Warp);

  /// Whether stretches of this length may pass the end of K.
  bool hasTail(int64_t length) const { return !plan.divides(length); }
  /// Whether every span of activations can be one aligned load.
  Expr areAligned() const;
  /// Whether the weights' lines all start on multiples of so many bytes.
  Expr areWeightsAligned(int64_t bytes = 16) const;
  /// If a static K isn't whole spans, copies the activations into lines that
  /// are. One line needs no copy, if the kernel starts with `loadLastSpan`.
  void padActivations(GpuSchedule &schedule, CallOffer offer);
  void loadLastSpan();
  /// What `toTerms` takes.
  LeftRows::Form getLhsForm() const;
  /// A run of the activations as the words of the operand, for each term.
  Exprs toTerms(Expr values) const;
  /// If the plan `isSplit`, launches a kernel that writes each term's lines.
  void splitActivations(GpuSchedule &schedule, StorageMatmulOp op,
                        CallOffer offer);
  /// A copy of the activations in aligned lines of `length`, made if it
  /// `applies`.
  void copyActivations(GpuSchedule &schedule, Pointer to, Expr length,
                       Expr applies) const;
  Expr countLines() const {
    return sortsLines ? routes->slots
                      : product(e, ArrayRef(lhsExtents).drop_back());
  }
  /// The position in the left side of a line of a copy.
  Exprs findSource(Expr line) const;
  Expr findLine(ArrayRef<Expr> line) const {
    return linearize(e, line, ArrayRef(lhsExtents).drop_back());
  }
  Expr countPanels() const {
    return product(e, rhsBatchExtents) * ceilDiv(columns, PanelLayout::width);
  }
  /// Rows past the last repeat it.
  Exprs getLine(Expr batch, Expr row) const;
  /// The words of a span, with zeros past the end of K.
  Expr loadActivations(ArrayRef<Expr> line, const KPosition &at, bool isAligned,
                       int64_t term = 0) const;
  /// Puts those words in the order of the weights.
  Exprs arrange(Expr words) const;
  /// Of sums over several steps, which are `f32` once they have been scaled.
  Type getTotalType() const {
    return scaling == Scaling::ToResults ? getAccumulatorType() : e.f32;
  }
  bool hasLhsBlocks() const;
  int64_t countWeightTerms() const { return fragments ? fragments->terms : 1; }
  bool hasZeros() const { return scheme && scheme->hasZeros(); }
  /// Columns past the last get the last panel.
  Expr getPanel(Expr batch, Expr column) const;
  /// What `prepare` takes for a block of some columns.
  Exprs loadParameters(Expr block,
                       function_ref<Expr(size_t plane, Expr line)> load) const;
  /// See `Fragments::prepare`.
  SmallVector<Parameters, 4> prepare(const Fragments &decoder,
                                     ArrayRef<Expr> stored) const;
  /// Without the global scale.
  Expr loadLhsScale(ArrayRef<Expr> line, const KPosition &at) const;
  /// Adds one tile's sums of a stage to its totals. `scales` are of a thread's
  /// two columns, and `rowScales` come in pairs, for each eight rows.
  void promote(ArrayRef<Expr> accumulators, ArrayRef<Parameters> scales,
               ArrayRef<Expr> rowScales, MutableArrayRef<Expr> totals) const;
  Type getAccumulatorType() const {
    return plan.operand == ElementKind::I8 ? e.i32 : e.f32;
  }

  const GpuTarget &gpu;
  KernelAttr kernel;
  /// Null for plain weights.
  const Scheme *scheme;
  MmaPlan plan;
  /// Of the activations.
  Expr lineLength = sizeK;
  /// When the weights' scales apply.
  enum class Scaling : uint8_t { ToWeights, ToPartialSums, ToResults } scaling;
  Pointer activations;
  /// From one term's lines to the next's.
  Expr termStride = e.index(0);
  /// Whether they are in shared memory, and in the order of the weights.
  bool areShared = false;
  /// Whether a copy has a line for each slot, in the order of the routes. The
  /// copy engine needs a tile's rows side by side.
  bool sortsLines = false;
  std::optional<ParameterView> lhsParameters;
  /// Only for plain weights.
  Pointer plainWeights;
  /// Only for weights in panels, as are their blocks' extents along K and N.
  std::optional<PanelView> panels;
  std::optional<Fragments> fragments;
  int64_t kPerBlock = wholeAxis, blockColumns = wholeAxis;

private:
  bool keepsLastSpan() const;

  Expr lastSpan;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_MMAMATMUL_H
