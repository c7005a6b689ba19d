//===- Shares.h - The outer loops of kernels that keep sums in memory -----===//

#ifndef QNT_LIB_KERNEL_CPU_SHARES_H
#define QNT_LIB_KERNEL_CPU_SHARES_H

#include "Families.h"

namespace mlir::qnt {

/// One tile of rows by one block of panels.
struct Share {
  Expr task, batch, firstRow, rowCount;
  /// Within the batch.
  Expr firstPanel, panelCount;
};

/// Splits some of each batch's rows among tasks, by tiles and then by panels.
class ShareLoop {
public:
  /// Shares start at multiples of `panelStep`.
  ShareLoop(CpuSchedule &schedule, const Product &matmul, Expr firstRow,
            Expr endRow, Operand tileRows, int64_t panelStep = 1);

  TaskMemory allocate(Type element, Operand count) const {
    return schedule.allocateForTasks(tasks, element, count);
  }
  /// A task calls `enterTile` before its first share of a tile. Shares of
  /// under `fewestPanels` don't repay their setup.
  void emit(int64_t fewestPanels, int64_t mostPanels,
            function_ref<void(const Share &)> body,
            function_ref<void(const Share &)> enterTile = nullptr) const;
  /// `column` is in the share.
  void store(const Share &share, Expr row, Expr column, Expr values) const;

  CpuSchedule &schedule;
  const Product &matmul;
  Expr firstRow, endRow, tileRows;
  int64_t panelStep;
  Expr tiles, panels, tasks;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_SHARES_H
