//===- Shares.cpp - The outer loops of kernels that keep sums in memory ---===//

#include "Shares.h"

#include "MatmulKernels.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

ShareLoop::ShareLoop(CpuSchedule &schedule, const Matmul &matmul, Expr firstRow,
                     Expr endRow, int64_t tileRows)
    : schedule(schedule), matmul(matmul), firstRow(firstRow), endRow(endRow),
      tileRows(tileRows), tiles(ceilDiv(endRow - firstRow, tileRows)),
      panels(ceilDiv(matmul.columns, P::rows)),
      tasks(countTasks(schedule, matmul, endRow - firstRow, tiles * panels)),
      prepared(schedule, matmul, tasks, schedule.e.index(tileRows),
               P::wordDepth) {}

void ShareLoop::emit(int64_t mostPanels,
                     function_ref<void(Pointer, Expr)> write,
                     function_ref<void(const Share &)> body) const {
  Emitter &e = schedule.e;
  auto getTile = [&](Expr task, Expr line) {
    Exprs at = delinearize(line, {matmul.batches, tiles});
    Expr first = firstRow + at[1] * tileRows;
    return Share{task, at[0], first, min(endRow - first, tileRows), {}, {}};
  };
  schedule.forEachShare(
      tasks, matmul.batches * tiles, panels,
      [&](Expr task, Expr line, Expr begin, Expr end) {
        Share share = getTile(task, line);
        Expr some = max(end - begin, 1);
        Expr blockPanels = ceilDiv(some, ceilDiv(some, mostPanels));
        e.loop(begin, end, blockPanels, [&](Expr first) {
          share.firstPanel = first;
          share.panelCount = min(end - first, blockPanels);
          body(share);
        });
      },
      [&](Expr task, Expr line) {
        Share tile = getTile(task, line);
        prepared.prepare(task, tile.batch, tile.firstRow, tile.rowCount, write);
      });
}

void ShareLoop::store(const Share &share, Expr row, Expr column,
                      Expr sums) const {
  Expr zero = schedule.e.index(0);
  Expr rhsScales = matmul.panels->loadScales(
      matmul.getPanel(share.batch, share.firstPanel + column / P::rows),
      column % P::rows, sums.lanes(), zero);
  Expr scaled =
      matmul.scale(sums, prepared.loadScale(share.task, row, zero), rhsScales);
  // Adding zero turns -0 into +0, as summing over segments does.
  matmul.store(share.batch, share.firstRow + row,
               share.firstPanel * P::rows + column, scaled + 0);
}
