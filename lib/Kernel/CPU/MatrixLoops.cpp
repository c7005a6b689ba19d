//===- MatrixLoops.cpp - The loops of kernels on a matrix unit ------------===//

#include "MatrixLoops.h"

using namespace mlir;
using namespace mlir::qnt;

/// Equal tiles that fill half of the L2 cache, unless those would be too few
/// rows to repay staging the weights.
static Expr chooseTileRows(const CpuTarget &cpu, Expr rows, Expr rowBytes) {
  constexpr int64_t fewest = 128, most = 512;
  Expr fitting = min(max((cpu.l2Cache / 2) / max(rowBytes, 1), fewest), most);
  Expr blocks = ceilDiv(max(rows, 1), MatrixBlock::side);
  return ceilDiv(blocks, ceilDiv(blocks, fitting / MatrixBlock::side)) *
         MatrixBlock::side;
}

MatrixLoops::MatrixLoops(CpuSchedule &schedule, const Product &matmul,
                         Expr firstRow, Expr rows, int64_t bytes)
    : cpu(schedule.cpu), e(schedule.e),
      loop(schedule, matmul, firstRow, firstRow + rows,
           chooseTileRows(cpu, rows, matmul.sizeK * bytes), panels),
      room(loop.allocate(e.i8, MatrixUnit::countRoom(cpu))) {}

void MatrixLoops::emit() const {
  auto emitShare = [&](const Share &share) {
    MatrixUnit::use(cpu, room.get(share.task), [&](const MatrixUnit &unit) {
      e.loop(0, share.panelCount, panels, [&](Expr panel) {
        stageWeights(share, panel);
        e.loop(0, share.rowCount, side,
               [&](Expr row) { multiply(unit, share, panel, row); });
      });
    });
  };
  loop.emit(/*fewestPanels=*/8, /*mostPanels=*/INT32_MAX, emitShare,
            [&](const Share &share) { prepareRows(share); });
}

void MatrixLoops::store(const Share &share, Expr panel, Expr row,
                        Expr values) const {
  const Product &matmul = loop.matmul;
  Expr first = (share.firstPanel + panel) * PanelLayout::width;
  matmul.storeColumns(share.batch, share.firstRow + row, first, values,
                      matmul.columns.getConstant().value_or(1) % side == 0
                          ? e.index(side)
                          : matmul.columns - first);
}
