//===- Microkernels.h - The inner loops of the row kernel -----------------===//

#ifndef QNT_LIB_KERNEL_CPU_MICROKERNELS_H
#define QNT_LIB_KERNEL_CPU_MICROKERNELS_H

#include "Families.h"
#include "PreparedRows.h"

namespace mlir::qnt {

/// A tile of outputs over one segment. Each lane is one output column.
struct Tile {
  /// Leaves out the first words of the weights.
  void skipWords(Expr count);
  /// Loads each vector's word, and prefetches.
  Exprs loadWords(Expr word, int64_t lanes) const;
  /// The same for a slice of weights that are staged.
  Exprs loadSlice(Expr word, int64_t slice, int64_t lanes) const;
  /// Asks for the weights of some steps later. Hardware prefetchers stop at
  /// each page, and alone reach far less bandwidth.
  void prefetch(Expr word, int64_t lanes) const;
  /// Carries `accumulators` through the words from `begin` to `end`.
  Exprs forEachWord(Expr begin, Expr end, int64_t unroll, Exprs accumulators,
                    function_ref<void(Expr, Exprs &)> addWord) const;

  /// The first prepared slot of each row.
  SmallVector<Pointer> slots;
  /// What each row's integer sums start from. Empty for floats.
  Exprs starts;
  /// Of each vector of columns. Its words start so many after that one, which
  /// is 0 unless fields are split.
  SmallVector<Pointer> weights;
  Expr firstWord, wordCount;
  const PanelLayout *layout;
  /// Whether the weights are `StagedBytes`.
  bool areStaged = false;
  /// From one row's slots to the next's.
  Expr rowStride = {};
};

class Microkernel {
public:
  virtual ~Microkernel() = default;

  /// The unscaled sums, row by row and then vector by vector.
  virtual Exprs sum(const Tile &tile) const = 0;

  SlotFormat slots;
  /// Whether it takes `StagedBytes`.
  bool stagesWeights = false;
};

/// The row kernel is the loop nest around any microkernel. It computes all the
/// rows that it is offered, with columns in the lanes.
Expr emitRowKernel(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                   RowOffer offer,
                   function_ref<std::unique_ptr<Microkernel>(const Matmul &)>
                       createMicrokernel);
StringRef checkRowTiling(const MatmulProblem &problem, const CpuTarget &cpu,
                         KernelAttr kernel);
/// A tile of at most the rows that the problem has, and the cost of `rows`.
Tiling fitRowTiling(const MatmulProblem &problem, int64_t tileRows,
                    int64_t tileColumns, int64_t rows);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_MICROKERNELS_H
