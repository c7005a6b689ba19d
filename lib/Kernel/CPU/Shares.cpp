//===- Shares.cpp - The outer loops of kernels that keep sums in memory ---===//

#include "Shares.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

ShareLoop::ShareLoop(CpuSchedule &schedule, const Product &matmul,
                     Expr firstRow, Expr endRow, Operand tileRows,
                     int64_t panelStep)
    : schedule(schedule), matmul(matmul), firstRow(firstRow), endRow(endRow),
      tileRows(schedule.e.index(tileRows)), panelStep(panelStep),
      tiles(ceilDiv(endRow - firstRow, tileRows)),
      panels(ceilDiv(matmul.columns, P::width)),
      tasks(countTasks(schedule, matmul, endRow - firstRow,
                       tiles * ceilDiv(panels, panelStep))) {}

void ShareLoop::emit(int64_t fewestPanels, int64_t mostPanels,
                     function_ref<void(const Share &)> body,
                     function_ref<void(const Share &)> enterTile) const {
  Emitter &e = schedule.e;
  auto getTile = [&](Expr task, Expr line) {
    Exprs at = delinearize(line, {matmul.batches, tiles});
    Expr first = firstRow + at[1] * tileRows;
    Expr end = matmul.routes ? min(matmul.countRows(at[0]), endRow) : endRow;
    return Share{task, at[0], first, min(end - first, tileRows), {}, {}};
  };
  schedule.forEachShare(
      tasks, matmul.countBatches() * tiles, ceilDiv(panels, panelStep),
      [&](Expr task, Expr line, Expr begin, Expr end) {
        Share share = getTile(task, line);
        Expr some = max(end - begin, 1);
        Expr each = ceilDiv(some, ceilDiv(some, mostPanels / panelStep));
        if (matmul.routes)
          end = select(share.rowCount > 0, end, begin);
        e.loop(begin, end, each, [&](Expr first) {
          share.firstPanel = first * panelStep;
          share.panelCount = min(min(first + each, end) * panelStep, panels) -
                             share.firstPanel;
          body(share);
        });
      },
      [&](Expr task, Expr line) {
        if (!enterTile)
          return;
        Share tile = getTile(task, line);
        matmul.ifUsed(tile.batch, tile.firstRow, [&] { enterTile(tile); });
      },
      fewestPanels / panelStep);
}

void ShareLoop::store(const Share &share, Expr row, Expr column,
                      Expr values) const {
  Expr first = share.firstPanel * P::width + column;
  bool isWithin = matmul.columns.getConstant().value_or(1) % P::width == 0;
  matmul.storeColumns(share.batch, share.firstRow + row, first, values,
                      isWithin ? schedule.e.index(values.lanes())
                               : matmul.columns - first);
}
