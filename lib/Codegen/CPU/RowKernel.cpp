//===- RowKernel.cpp - Ternary matmul with columns in the lanes -----------===//
//
// Each task prepares a chunk of rows for itself, so there is no barrier, and
// then sweeps its share of the columns a tile at a time.
//
//===----------------------------------------------------------------------===//

#include "MatmulKernels.h"
#include "Microkernels.h"
#include "PreparedRows.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

namespace {

/// The weights of one tile's columns.
struct ColumnGroup {
  PanelView view;
  Exprs panels;
  Expr firstColumn;
};

/// The rows that a task has prepared.
struct Chunk {
  Expr task, batch, firstRow, rowCount;
};

class RowKernel {
public:
  RowKernel(CpuSchedule &schedule, const Matmul &matmul, Expr firstRow);
  void emit();

private:
  Expr chooseChunkRows() const;
  ColumnGroup getGroup(const Chunk &chunk, Expr group) const;
  void emitTiles(const Chunk &chunk, const ColumnGroup &group) const;
  void emitTile(const Chunk &chunk, Expr row, int64_t height,
                const ColumnGroup &group) const;

  CpuSchedule &schedule;
  Emitter &e;
  const Matmul &matmul;
  std::unique_ptr<Microkernel> microkernel;
  int64_t tileRows, tilePanels;
  Expr firstRow, rows, chunkRows, chunks, groups, tasks;
  PreparedRows prepared;
  /// Weights in their store are rearranged into these, a group at a time.
  TaskMemory scratchWords, scratchScales;
};

} // namespace

RowKernel::RowKernel(CpuSchedule &schedule, const Matmul &matmul, Expr firstRow)
    : schedule(schedule), e(schedule.e), matmul(matmul),
      microkernel(matmul.lhs.areIntegers()
                      ? createDotMicrokernel(e, schedule.cpu)
                      : createLookupMicrokernel(e, schedule.cpu)),
      tileRows(matmul.kernel.getRows()),
      tilePanels(matmul.kernel.getColumns() / P::rows), firstRow(firstRow),
      rows(matmul.rows - firstRow), chunkRows(chooseChunkRows()),
      chunks(ceilDiv(rows, chunkRows)),
      groups(ceilDiv(matmul.columns, tilePanels * P::rows)),
      tasks(countTasks(schedule, matmul, rows, chunks * groups)),
      prepared(schedule, matmul, tasks, chunkRows,
               microkernel->getSlotLength()) {
  if (!matmul.stored)
    return;
  PanelView shape = matmul.stored->getPanels({}, {});
  scratchWords = schedule.allocateForTasks(
      tasks, e.i32, shape.wordCount * tilePanels * P::rows);
  scratchScales = schedule.allocateForTasks(
      tasks, e.f32,
      shape.blockCount ? shape.blockCount * tilePanels * P::rows : e.index(1));
}

/// Equal chunks whose prepared rows stay in the L2 cache. Tables of `f32` sums
/// are large, so they are shared only to save rearranging weights again.
Expr RowKernel::chooseChunkRows() const {
  int64_t most = matmul.lhs.areIntegers() ? 32 : matmul.stored ? 4 : 1;
  Expr some = max(rows, 1);
  return ceilDiv(ceilDiv(some, ceilDiv(some, most)), tileRows) * tileRows;
}

ColumnGroup RowKernel::getGroup(const Chunk &chunk, Expr group) const {
  Expr firstPanel = group * tilePanels;
  ColumnGroup result{{}, {}, firstPanel * P::rows};
  if (matmul.panels) {
    result.view = *matmul.panels;
    for (int64_t panel : llvm::seq(tilePanels))
      result.panels.push_back(matmul.getPanel(chunk.batch, firstPanel + panel));
    return result;
  }
  result.view = matmul.stored->getPanels(scratchWords.get(chunk.task),
                                         scratchScales.get(chunk.task));
  Expr count = min(ceilDiv(matmul.columns, P::rows) - firstPanel, tilePanels);
  e.loop(0, count, 1, [&](Expr panel) {
    matmul.stored->copyPanel(matmul.getRhsBatch(chunk.batch),
                             (firstPanel + panel) * P::rows, result.view,
                             panel);
  });
  for (int64_t panel : llvm::seq(tilePanels))
    result.panels.push_back(min(count - 1, panel));
  return result;
}

void RowKernel::emitTile(const Chunk &chunk, Expr row, int64_t height,
                         const ColumnGroup &group) const {
  const Segments &segments = matmul.segments;
  int64_t lanes = schedule.cpu.lanes;
  int64_t vectors = tilePanels * P::rows / lanes;
  auto getPanel = [&](int64_t vector) {
    return group.panels[vector * lanes / P::rows];
  };

  auto addSegment = [&](Expr segment, Exprs totals) {
    Expr firstWord = segments.getFirstWord(segment);
    Tile tile{{}, {}, segments.getEndWord(segment) - firstWord};
    for (int64_t r : llvm::seq(height))
      tile.slots.push_back(prepared.locateSlots(chunk.task, row + r, segment));
    for (int64_t v : llvm::seq(vectors))
      tile.weights.push_back(
          group.view.locateWords(getPanel(v), v * lanes % P::rows, firstWord));
    Exprs sums = microkernel->sum(tile);

    Expr block = segments.getBlock(segment, matmul.rhsBlockDepth);
    for (auto [index, total, sum] : llvm::enumerate(totals, sums)) {
      Expr r = row + index / vectors;
      int64_t v = index % vectors;
      if (matmul.lhs.areIntegers())
        sum = sum - prepared.loadSum(chunk.task, r, segment) * P::codeBias;
      Expr rhsScales =
          group.view.loadScales(getPanel(v), v * lanes % P::rows, lanes, block);
      total =
          total + matmul.scale(sum, prepared.loadScale(chunk.task, r, segment),
                               rhsScales);
    }
    return totals;
  };
  Exprs totals =
      e.loop(0, segments.count, 1,
             Exprs(height * vectors, e.constant(e.f32, 0, lanes)), addSegment);
  for (int64_t r : llvm::seq(height))
    matmul.store(chunk.batch, chunk.firstRow + row + r, group.firstColumn,
                 concat(ArrayRef(totals).slice(r * vectors, vectors)));
}

void RowKernel::emitTiles(const Chunk &chunk, const ColumnGroup &group) const {
  Expr done = chunk.rowCount / tileRows * tileRows;
  e.loop(0, done, tileRows,
         [&](Expr row) { emitTile(chunk, row, tileRows, group); });
  // A remainder that is known gets its own tile, and any other powers of two.
  std::optional<int64_t> remainder = (rows % tileRows).getConstant();
  for (int64_t height = tileRows - 1; height > 0; --height) {
    if (remainder ? height != *remainder : !llvm::isPowerOf2_64(height))
      continue;
    Expr fits = chunk.rowCount - done >= height;
    e.when(fits, [&] { emitTile(chunk, done, height, group); });
    done = select(fits, done + height, done);
  }
}

void RowKernel::emit() {
  auto getChunk = [&](Expr task, Expr line) {
    Exprs at = delinearize(line, {matmul.batches, chunks});
    Expr first = firstRow + at[1] * chunkRows;
    return Chunk{task, at[0], first, min(matmul.rows - first, chunkRows)};
  };
  schedule.forEachShare(
      tasks, matmul.batches * chunks, groups,
      [&](Expr task, Expr line, Expr begin, Expr end) {
        Chunk chunk = getChunk(task, line);
        e.loop(begin, end, 1,
               [&](Expr group) { emitTiles(chunk, getGroup(chunk, group)); });
      },
      [&](Expr task, Expr line) {
        Chunk chunk = getChunk(task, line);
        prepared.prepare(task, chunk.batch, chunk.firstRow, chunk.rowCount,
                         [&](Pointer slots, Expr activations) {
                           microkernel->writeSlots(slots, activations);
                         });
      });
}

void qnt::emitRowKernel(CpuSchedule &schedule, const Matmul &matmul,
                        Expr firstRow) {
  if ((matmul.rows - firstRow).getConstant() != 0)
    RowKernel(schedule, matmul, firstRow).emit();
}
