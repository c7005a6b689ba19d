//===- TileWriter.h - From finished sums to results -----------------------===//

#ifndef QNT_LIB_KERNEL_GPU_TILEWRITER_H
#define QNT_LIB_KERNEL_GPU_TILEWRITER_H

#include "MmaMatmul.h"

namespace mlir::qnt {

/// The scales that the finished sums of consecutive columns still lack.
class ResultScales {
public:
  /// This asks for them, so that nothing waits for them at the end.
  ResultScales(const MmaMatmul &matmul, Expr batch, Expr column, int64_t lanes);

  Expr loadRowScale(Expr row) const;
  Expr getColumnScales() const;
  Expr apply(Expr accumulators, Expr columnScales, Expr rowScale) const;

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

  /// `accumulators` is `parts` tiles, whose rows are `stride` long.
  void write(Pointer accumulators, int64_t parts, int64_t stride) const;

private:
  const MmaMatmul &matmul;
  Expr batch, firstRow, thread;
  int64_t lanes, perRow, rowsAtOnce;
  Expr within, column;
  ResultScales scales;
  Expr firstRowScale;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_TILEWRITER_H
