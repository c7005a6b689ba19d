//===- WarpColumns.h - Sources of weights, straight into registers --------===//

#ifndef QNT_LIB_KERNEL_GPU_WARPCOLUMNS_H
#define QNT_LIB_KERNEL_GPU_WARPCOLUMNS_H

#include "MmaMatmul.h"

namespace mlir::qnt {

/// Consecutive columns of weights, as the threads of one warp hold them. A
/// thread's own columns come in groups of neighbors, and each two of them are
/// its rows of one product.
class WarpColumns {
public:
  /// For the matmul's kind of weights. It is made in the kernel.
  static std::unique_ptr<WarpColumns> create(const MmaMatmul &matmul,
                                             Expr batch, Expr first,
                                             int64_t count, Expr lane);
  virtual ~WarpColumns() = default;

  KPosition locate(Expr index, int64_t length, int64_t offset) const;
  /// Whether `loadWords` may assume alignment.
  virtual Expr areAligned() const { return matmul.areWeightsAligned(); }
  /// All that the thread's own columns have in one span.
  virtual Exprs loadWords(const KPosition &at, bool isAligned = true) const = 0;
  /// For each group, what `MmaMatmul::prepare` takes.
  virtual Exprs loadParameters(const KPosition &at) const { return {}; }
  /// For each own column.
  virtual SmallVector<Parameters> prepare(ArrayRef<Expr> stored) const {
    return {};
  }
  /// See `Fragments::shareTable`.
  virtual void shareTable(Pointer shared, Expr thread, int64_t threads) {}

  /// The left operands for own columns `2 * tile` and the next, four words
  /// each.
  Exprs decode(ArrayRef<Expr> words, ArrayRef<Parameters> prepared,
               int64_t tile, int64_t term = 0) const;
  /// `accumulators` go by tile, then by eight rows, then as a product gives
  /// them. A row of `to` is `stride` long, and it has `rows` of them.
  void storeAccumulators(ArrayRef<Expr> accumulators, Pointer to,
                         int64_t stride, int64_t rows) const;

  int64_t tiles;
  /// This thread's row of activations among eight, and its span among four.
  Expr row, span;

protected:
  WarpColumns(const MmaMatmul &matmul, int64_t count, Expr lane);

  /// The words of one own column's span.
  virtual Exprs decodeColumn(ArrayRef<Expr> words, Parameters prepared,
                             int64_t column, int64_t term) const = 0;

  const MmaMatmul &matmul;
  /// Of a group, and where each starts among the warp's columns.
  int64_t width;
  Exprs places;
};

/// Weights in panels. One load has a word of each column of a group.
class PanelColumns : public WarpColumns {
public:
  PanelColumns(const MmaMatmul &matmul, int64_t count, Expr lane);
  /// Says which columns the next loads are of.
  void moveTo(Expr batch, Expr first);

  Exprs loadWords(const KPosition &at, bool isAligned) const override;
  Exprs loadParameters(const KPosition &at) const override;
  SmallVector<Parameters> prepare(ArrayRef<Expr> stored) const override;
  void shareTable(Pointer shared, Expr thread, int64_t threads) override {
    fragments.shareTable(shared, thread, threads);
  }

private:
  Pointer locateWord(size_t group, const KPosition &at, int64_t word) const;
  Pointer locatePiece(size_t group, const KPosition &at,
                      const PanelLayout::Piece &piece, int64_t word) const;
  /// A span's words, from the stored ones of fields that are split.
  Exprs join(ArrayRef<Expr> stored) const;
  Exprs decodeColumn(ArrayRef<Expr> words, Parameters prepared, int64_t column,
                     int64_t term) const override;

  Fragments fragments;
  Exprs panelIndices;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_WARPCOLUMNS_H
