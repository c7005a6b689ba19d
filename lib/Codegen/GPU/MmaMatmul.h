//===- MmaMatmul.h - What the kernels on tensor cores share ---------------===//

#ifndef QNT_LIB_CODEGEN_GPU_MMAMATMUL_H
#define QNT_LIB_CODEGEN_GPU_MMAMATMUL_H

#include "Fragments.h"
#include "GpuSchedule.h"
#include "qnt/Codegen/Codec/Product.h"
#include "qnt/Codegen/Codec/Weights.h"

namespace mlir::qnt {

/// One row of the activations in a stage.
inline constexpr int64_t lineBytes = MmaPlan::stageBytes;

/// A place along K: `offset` and `own` past the start of stretch `index`, where
/// stretches are `length` long. Only `own` differs within a warp, and it is
/// under one step.
struct Depth {
  Expr get() const { return index * length + offset + own; }
  Expr findBlock(int64_t block) const;

  Expr index;
  int64_t length, offset;
  Expr own;
  int64_t step;
};

class MmaMatmul : public Product {
public:
  MmaMatmul(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel);

  /// Whether stretches of this length pass the end of K.
  bool hasTail(int64_t length) const { return knownDepth % length != 0; }
  /// Whether every span of activations can be one aligned load.
  Expr areAligned() const;
  /// If K isn't whole spans, copies the activations into lines that are. One
  /// line needs no copy, if the kernel starts with `loadLastSpan`.
  void padActivations(GpuSchedule &schedule, Expr applies);
  void loadLastSpan();
  /// A copy of the activations in aligned lines of `length`, made if it
  /// `applies`.
  void copyActivations(GpuSchedule &schedule, Pointer to, int64_t length,
                       Expr applies) const;
  Expr countLines() const {
    return product(e, ArrayRef(lhsExtents).drop_back());
  }
  Expr findLine(ArrayRef<Expr> line) const {
    return linearize(e, line, ArrayRef(lhsExtents).drop_back());
  }
  Expr countPanels() const {
    return product(e, rhsBatchExtents) * ceilDiv(columns, PanelLayout::rows);
  }
  /// Rows past the last repeat it.
  Exprs getLine(Expr batch, Expr row) const;
  /// The words of a span, with zeros past the end of K.
  Expr loadActivations(ArrayRef<Expr> line, const Depth &at,
                       bool isAligned) const;
  bool hasLhsBlocks() const;
  /// Columns past the last get the last panel.
  Expr getPanel(Expr batch, Expr column) const;
  /// Without the global scale.
  Expr loadLhsScale(ArrayRef<Expr> line, const Depth &at) const;
  /// Adds one tile's sums of a stage to its totals. `scales` are of a thread's
  /// two columns, and `rowScales` come in pairs, for each eight rows.
  void promote(ArrayRef<Expr> sums, ArrayRef<Parameters> scales,
               ArrayRef<Expr> rowScales, MutableArrayRef<Expr> totals) const;
  Type getSumType() const {
    return plan.operand == ElementKind::I8 ? e.i32 : e.f32;
  }

  const GpuTarget &gpu;
  KernelAttr kernel;
  const Scheme &scheme;
  MmaPlan plan;
  int64_t knownDepth;
  /// Of the activations.
  int64_t lineLength = knownDepth;
  /// When the weights' scales apply.
  enum class Scaling : uint8_t { ToWeights, ToPartialSums, ToResults } scaling;
  PanelView panels;
  Pointer activations;
  std::optional<ParameterView> lhsParameters;
  Fragments fragments;
  /// The weights' blocks' extents along K and N.
  int64_t blockDepth, blockColumns;

private:
  bool keepsLastSpan() const;

  Expr lastSpan;
};

/// Consecutive columns of weights, as the threads of one warp hold them. A
/// thread's own columns come in groups that one load covers, and each two of
/// them are its rows of one product.
class WarpColumns {
public:
  WarpColumns(const MmaMatmul &matmul, Expr batch, Expr first, int64_t count,
              Expr lane);

  Depth locate(Expr index, int64_t length, int64_t offset) const;
  /// For each group, the words of a span.
  Exprs loadWords(const Depth &at) const;
  /// For each group, the stored scales and then any zeros.
  Exprs loadParameters(const Depth &at) const;
  /// For each own column.
  SmallVector<Parameters> prepare(ArrayRef<Expr> stored) const;
  /// The left operands for own columns `2 * tile` and the next, four words
  /// each.
  Exprs decode(ArrayRef<Expr> words, ArrayRef<Parameters> prepared,
               int64_t tile) const;
  /// `sums` go by tile, then by eight rows, then as a product gives them. A row
  /// of `to` is `stride` long, and it has `rows` of them.
  void storeSums(ArrayRef<Expr> sums, Pointer to, int64_t stride,
                 int64_t rows) const;

  int64_t tiles;
  /// This thread's row of activations among eight, and its span among four.
  Expr row, span;
  Fragments fragments;

private:
  Pointer locateWord(size_t group, const Depth &at, int64_t word) const;

  const MmaMatmul &matmul;
  int64_t width;
  /// Of each group.
  Exprs panelIndices, places;
};

/// A warp's sums, as `storeSums` takes them, where steps are folded. See
/// `MmaPlan::countFoldedSteps`. The warp takes every `warps`th stretch of K.
Exprs sumFolded(const MmaMatmul &matmul, const WarpColumns &columns, Expr batch,
                Expr firstRow, Expr warp, int64_t warps);

/// The scales that the finished sums of consecutive columns still lack.
class ResultScales {
public:
  /// This asks for them, so that nothing waits for them at the end.
  ResultScales(const MmaMatmul &matmul, Expr batch, Expr column, int64_t lanes);

  Expr loadRowScale(Expr row) const;
  Expr getColumnScales() const;
  Expr apply(Expr sums, Expr columnScales, Expr rowScale) const;

private:
  const MmaMatmul &matmul;
  Expr batch, stored;
  Exprs globals;
};

/// Adds up a block's sums in shared memory, scales them, and stores them.
class TileWriter {
public:
  TileWriter(const MmaMatmul &matmul, Expr batch, Expr firstRow,
             Expr firstColumn, Expr thread);

  /// `sums` is `parts` tiles, whose rows are `stride` long.
  void write(Pointer sums, int64_t parts, int64_t stride) const;

private:
  const MmaMatmul &matmul;
  Expr batch, firstRow, thread;
  int64_t lanes, perRow, rowsAtOnce;
  Expr within, column;
  ResultScales scales;
  Expr firstRowScale;
};

/// Why a kernel on tensor cores can't compute the op. Empty if it can.
StringRef findWhyUnsuited(StorageMatmulOp op, KernelAttr kernel,
                          const GpuTarget &gpu);

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_GPU_MMAMATMUL_H
