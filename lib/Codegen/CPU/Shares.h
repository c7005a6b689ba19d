//===- Shares.h - The outer loops of kernels that keep sums in memory -----===//

#ifndef QNT_LIB_CODEGEN_CPU_SHARES_H
#define QNT_LIB_CODEGEN_CPU_SHARES_H

#include "PreparedRows.h"

namespace mlir::qnt {

/// One tile of rows by one block of panels.
struct Share {
  Expr task, batch, firstRow, rowCount;
  /// Within the batch.
  Expr firstPanel, panelCount;
};

/// Such kernels need weights in panels, and one scale for all of K.
inline bool suitsShares(const Matmul &matmul) {
  return matmul.panels && !matmul.segments.haveOwnScales;
}

/// Splits some of each batch's rows among tasks, by tiles and then by panels.
class ShareLoop {
public:
  ShareLoop(CpuSchedule &schedule, const Matmul &matmul, Expr firstRow,
            Expr endRow, int64_t tileRows);

  TaskMemory allocate(Type element, Operand count) const {
    return schedule.allocateForTasks(tasks, element, count);
  }
  /// Prepares each tile's rows through `write`, and visits its shares.
  void emit(int64_t mostPanels, function_ref<void(Pointer, Expr)> write,
            function_ref<void(const Share &)> body) const;
  /// Scales and stores a vector of sums. `row` and `column` are in the share.
  void store(const Share &share, Expr row, Expr column, Expr sums) const;

  CpuSchedule &schedule;
  const Matmul &matmul;
  Expr firstRow, endRow;
  int64_t tileRows;
  Expr tiles, panels, tasks;
  PreparedRows prepared;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_CPU_SHARES_H
