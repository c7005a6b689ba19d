//===- MatrixLoops.h - The loops of kernels on a matrix unit --------------===//
//
// A task prepares a tile of rows. For each 32 columns it then stages the
// weights along all of K, in the L2 cache, and multiplies every block of rows
// by them.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_CPU_MATRIXLOOPS_H
#define QNT_LIB_KERNEL_CPU_MATRIXLOOPS_H

#include "Kernel/Target/MatrixUnit.h"
#include "Shares.h"

namespace mlir::qnt {

class MatrixLoops {
public:
  static constexpr int64_t side = MatrixBlock::side,
                           panels = side / PanelLayout::width;

  /// Takes so many `rows`, whose elements have `bytes` bytes once prepared.
  MatrixLoops(CpuSchedule &schedule, const Product &matmul, Expr firstRow,
              Expr rows, int64_t bytes);
  virtual ~MatrixLoops() = default;

  void emit() const;

protected:
  /// `panel` and `row` are within the share.
  virtual void prepareRows(const Share &share) const = 0;
  virtual void stageWeights(const Share &share, Expr panel) const = 0;
  virtual void multiply(const MatrixUnit &unit, const Share &share, Expr panel,
                        Expr row) const = 0;

  static Expr countRows(const Share &share, Expr row) {
    return min(share.rowCount - row, side);
  }
  /// Writes a row of a block, as far as its columns exist.
  void store(const Share &share, Expr panel, Expr row, Expr values) const;

  const CpuTarget &cpu;
  Emitter &e;
  ShareLoop loop;

private:
  TaskMemory room;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_MATRIXLOOPS_H
