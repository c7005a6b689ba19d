//===- RowKernel.cpp - Matmul with its sums in registers ------------------===//
//
// Each task prepares a chunk of rows for itself, so there is no barrier, and
// then sweeps its share of the columns a tile at a time.
//
//===----------------------------------------------------------------------===//

#include "MatmulKernels.h"
#include "Microkernels.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

namespace {

/// The weights of one tile's columns.
struct ColumnGroup {
  PanelView view;
  Exprs panels;
  Expr firstColumn;
  /// Within the panel, of a tile that is narrower than one.
  Expr offset = {};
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
  Exprs sumSegment(const Chunk &chunk, Expr row, int64_t height,
                   const ColumnGroup &group, Expr segment) const;
  void addScaled(const Chunk &chunk, Expr row, const ColumnGroup &group,
                 Expr segment, const Exprs &sums, Exprs &totals) const;

  CpuSchedule &schedule;
  Emitter &e;
  const Matmul &matmul;
  std::unique_ptr<Microkernel> microkernel;
  int64_t lanes, tileRows, tilePanels, vectors;
  Expr firstRow, rows, chunkRows, chunks, groups, tasks;
  PreparedRows prepared;
  /// Weights in their store are rearranged into these, a group at a time.
  TaskMemory scratchWords, scratchScales;
};

} // namespace

RowKernel::RowKernel(CpuSchedule &schedule, const Matmul &matmul, Expr firstRow)
    : schedule(schedule), e(schedule.e), matmul(matmul),
      microkernel((matmul.lhs.areIntegers() ? createDotMicrokernel
                   : matmul.rhsScheme.isTernary()
                       ? createLookupMicrokernel
                       : createFmaMicrokernel)(schedule, matmul)),
      lanes(schedule.cpu.lanes), tileRows(matmul.kernel.getRows()),
      tilePanels(llvm::divideCeilSigned(matmul.kernel.getColumns(), P::rows)),
      vectors(llvm::divideCeilSigned(matmul.kernel.getColumns(), lanes)),
      firstRow(firstRow), rows(matmul.rows - firstRow),
      chunkRows(chooseChunkRows()), chunks(ceilDiv(rows, chunkRows)),
      groups(ceilDiv(matmul.columns, tilePanels * P::rows)),
      tasks(countTasks(schedule, matmul, rows, chunks * groups)),
      prepared(schedule, matmul, tasks, chunkRows, microkernel->slots) {
  if (!matmul.stored)
    return;
  const PanelView &shape = matmul.panels;
  scratchWords = schedule.allocateForTasks(
      tasks, e.i32, shape.wordCount * tilePanels * P::rows);
  scratchScales =
      schedule.allocateForTasks(tasks, shape.parameters.scales.getElementType(),
                                shape.blockCount * tilePanels * P::rows);
}

/// Equal chunks whose prepared rows fill half of the L2 cache at most, unless
/// more save rearranging weights again.
Expr RowKernel::chooseChunkRows() const {
  const SlotFormat &slots = microkernel->slots;
  int64_t slotBytes = slots.length * slots.element.getIntOrFloatBitWidth() / 8;
  Expr fitting = e.index(schedule.cpu.l2Cache / 2 / slotBytes) /
                 max(matmul.panels.wordCount, 1);
  Expr most = max(min(fitting, 32), matmul.stored ? 4 : 1), some = max(rows, 1);
  return ceilDiv(ceilDiv(some, ceilDiv(some, most)), tileRows) * tileRows;
}

ColumnGroup RowKernel::getGroup(const Chunk &chunk, Expr group) const {
  Expr firstPanel = group * tilePanels;
  ColumnGroup result{matmul.panels, {}, firstPanel * P::rows};
  if (!matmul.stored) {
    for (int64_t panel : llvm::seq(tilePanels))
      result.panels.push_back(matmul.getPanel(chunk.batch, firstPanel + panel));
    return result;
  }
  result.view.words = scratchWords.get(chunk.task);
  result.view.parameters.scales = scratchScales.get(chunk.task);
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

Exprs RowKernel::sumSegment(const Chunk &chunk, Expr row, int64_t height,
                            const ColumnGroup &group, Expr segment) const {
  const Segments &segments = matmul.segments;
  Tile tile{{}, {}, segments.countWords(segment)};
  for (int64_t r : llvm::seq(height))
    tile.slots.push_back(prepared.locateSlots(chunk.task, row + r, segment));
  for (int64_t v : llvm::seq(vectors))
    tile.weights.push_back(group.view.locateWords(
        group.panels[v * lanes / P::rows], group.offset + v * lanes % P::rows,
        segments.getFirstWord(segment)));
  Exprs sums = microkernel->sum(tile);
  if (matmul.lhs.areIntegers())
    for (auto [index, sum] : llvm::enumerate(sums))
      sum =
          sum - prepared.loadExcess(chunk.task, row + index / vectors, segment);
  return sums;
}

void RowKernel::addScaled(const Chunk &chunk, Expr row,
                          const ColumnGroup &group, Expr segment,
                          const Exprs &sums, Exprs &totals) const {
  constexpr int64_t blocksAhead = 8;
  Expr block = matmul.segments.getBlock(segment, matmul.rhsBlockDepth);
  for (int64_t v : llvm::seq(vectors)) {
    Expr panel = group.panels[v * lanes / P::rows];
    int64_t column = v * lanes % P::rows;
    Parameters rhs =
        group.view.loadParameters(panel, group.offset + column, lanes, block);
    if (column == 0 && matmul.segments.haveOwnScales)
      group.view.prefetchParameters(panel, block + blocksAhead);
    for (size_t index = v; index < sums.size(); index += vectors) {
      Expr r = row + index / vectors, sum = sums[index], &total = totals[index];
      Expr lhsScale = prepared.loadScale(chunk.task, r, segment);
      if (matmul.rhsScheme.mode == ModeKind::ZeroPoint)
        sum =
            multiplyAdd(rhs.zero, prepared.loadSum(chunk.task, r, segment) * -1,
                        sum.to(e.f32));
      total = matmul.addScaled(total, sum, lhsScale, rhs.scale);
      if (matmul.rhsScheme.mode == ModeKind::Offset)
        total =
            matmul.addScaled(total, prepared.loadSum(chunk.task, r, segment),
                             lhsScale, rhs.zero);
    }
  }
}

void RowKernel::emitTile(const Chunk &chunk, Expr row, int64_t height,
                         const ColumnGroup &group) const {
  const Segments &segments = matmul.segments;
  Exprs totals(height * vectors, e.constant(e.f32, 0, lanes));
  // Segments that only keep sums from overflowing are joined exactly.
  if (!segments.haveOwnScales && matmul.lhs.areIntegers() &&
      !matmul.rhsScheme.hasZeros() && segments.count.getConstant() != 1) {
    Exprs joined = e.loop(
        0, segments.count, 1, Exprs(totals.size(), e.constant(e.f64, 0, lanes)),
        [&](Expr segment, Exprs sofar) {
          for (auto [total, sum] :
               llvm::zip(sofar, sumSegment(chunk, row, height, group, segment)))
            total = total + sum.to(e.f64);
          return sofar;
        });
    auto scale = [&] {
      Exprs scaled = totals;
      addScaled(chunk, row, group, e.index(0), joined, scaled);
      return scaled;
    };
    totals = e.chooseAll(segments.count > 0, scale, [&] { return totals; });
  } else {
    totals =
        e.loop(0, segments.count, 1, totals, [&](Expr segment, Exprs sofar) {
          addScaled(chunk, row, group, segment,
                    sumSegment(chunk, row, height, group, segment), sofar);
          return sofar;
        });
  }
  for (int64_t r : llvm::seq(height))
    matmul.store(chunk.batch, chunk.firstRow + row + r,
                 group.firstColumn + group.offset,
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
        e.loop(begin, end, 1, [&](Expr index) {
          ColumnGroup group = getGroup(chunk, index);
          e.loop(0, P::rows, vectors * lanes, [&](Expr offset) {
            group.offset = offset;
            emitTiles(chunk, group);
          });
        });
      },
      [&](Expr task, Expr line) {
        Chunk chunk = getChunk(task, line);
        prepared.prepare(task, chunk.batch, chunk.firstRow, chunk.rowCount);
      });
}

void qnt::emitRowKernel(CpuSchedule &schedule, const Matmul &matmul,
                        Expr firstRow) {
  if ((matmul.rows - firstRow).getConstant() != 0)
    RowKernel(schedule, matmul, firstRow).emit();
}
