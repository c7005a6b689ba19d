//===- RowKernel.cpp - Matmul with its sums in registers ------------------===//
//
// Each task prepares a chunk of rows for itself, so there is no barrier, and
// then sweeps its share of the columns a tile at a time.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Microkernels.h"
#include "StagedBytes.h"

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
  RowKernel(CpuSchedule &schedule, const Matmul &matmul, Expr firstRow,
            Expr rows, std::unique_ptr<Microkernel> created);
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
                 Expr segment, const Exprs &accumulators, Exprs &totals) const;

  CpuSchedule &schedule;
  Emitter &e;
  const Matmul &matmul;
  std::unique_ptr<Microkernel> microkernel;
  int64_t together, lanes, tileRows, tilePanels, vectors;
  Expr firstRow, rows, chunkRows, chunks, groups, tasks;
  PreparedRows prepared;
  std::optional<StagedBytes> staged;
  /// Weights in their store are rearranged into these, a group at a time.
  TaskMemory scratchWords, scratchScales;
};

} // namespace

RowKernel::RowKernel(CpuSchedule &schedule, const Matmul &matmul, Expr firstRow,
                     Expr rows, std::unique_ptr<Microkernel> created)
    : schedule(schedule), e(schedule.e), matmul(matmul),
      microkernel(std::move(created)),
      together(matmul.countSegmentsScaledTogether()), lanes(schedule.cpu.lanes),
      tileRows(matmul.kernel.getRows()),
      tilePanels(llvm::divideCeilSigned(matmul.kernel.getColumns(), P::width)),
      vectors(llvm::divideCeilSigned(matmul.kernel.getColumns(), lanes)),
      firstRow(firstRow), rows(rows), chunkRows(chooseChunkRows()),
      chunks(ceilDiv(rows, chunkRows)),
      groups(ceilDiv(matmul.columns, tilePanels * P::width)),
      tasks(countTasks(schedule, matmul, rows, chunks * groups)),
      prepared(schedule, matmul, tasks, chunkRows, microkernel->slots,
               together != 1) {
  if (microkernel->stagesWeights)
    staged.emplace(schedule, matmul, tasks, tilePanels);
  if (!matmul.stored)
    return;
  const PanelView &shape = matmul.panels;
  scratchWords = schedule.allocateForTasks(
      tasks, e.i32, shape.wordCount * tilePanels * P::width);
  scratchScales =
      schedule.allocateForTasks(tasks, shape.parameters.scales.getElementType(),
                                shape.blockCount * tilePanels * P::width);
}

/// Equal chunks whose prepared rows fill half of the L2 cache at most, unless
/// more save rearranging weights again.
Expr RowKernel::chooseChunkRows() const {
  const SlotFormat &slots = microkernel->slots;
  int64_t slotBytes = slots.length * slots.element.getIntOrFloatBitWidth() / 8;
  Expr fitting = e.index(schedule.cpu.l2Cache / 2 / slotBytes) /
                 max(matmul.panels.wordCount, 1);
  Expr most = microkernel->stagesWeights
                  ? max(min(fitting, 128), 32)
                  : max(min(fitting, 32), matmul.stored ? 4 : 1);
  Expr some = max(rows, 1);
  return ceilDiv(ceilDiv(some, ceilDiv(some, most)), tileRows) * tileRows;
}

ColumnGroup RowKernel::getGroup(const Chunk &chunk, Expr group) const {
  Expr firstPanel = group * tilePanels;
  ColumnGroup result{matmul.panels, {}, firstPanel * P::width};
  if (!matmul.stored) {
    for (int64_t panel : llvm::seq(tilePanels)) {
      result.panels.push_back(matmul.getPanel(chunk.batch, firstPanel + panel));
      if (!staged)
        continue;
      staged->stage(chunk.task, panel, result.panels.back());
      staged->stageParameters(chunk.task, panel, result.panels.back());
    }
    return result;
  }
  result.view.words = scratchWords.get(chunk.task);
  result.view.parameters.scales = scratchScales.get(chunk.task);
  Expr count = min(ceilDiv(matmul.columns, P::width) - firstPanel, tilePanels);
  e.loop(0, count, 1, [&](Expr panel) {
    matmul.stored->copyPanel(matmul.getRhsBatch(chunk.batch),
                             (firstPanel + panel) * P::width, result.view,
                             panel);
  });
  for (int64_t panel : llvm::seq(tilePanels))
    result.panels.push_back(min(count - 1, panel));
  return result;
}

Exprs RowKernel::sumSegment(const Chunk &chunk, Expr row, int64_t height,
                            const ColumnGroup &group, Expr segment) const {
  const Segments &segments = matmul.segments;
  Tile tile{{},
            {},
            {},
            e.index(0),
            segments.countWords(segment),
            &matmul.layout,
            staged.has_value(),
            prepared.getRowStride()};
  for (int64_t r : llvm::seq(height))
    tile.slots.push_back(prepared.locateSlots(chunk.task, row + r, segment));
  for (int64_t v : llvm::seq(vectors)) {
    int64_t slot = v * lanes / P::width;
    Expr column = group.offset + v * lanes % P::width;
    tile.weights.push_back(staged ? staged->locate(chunk.task, slot) + column
                                  : group.view.locateWords(group.panels[slot],
                                                           column, e.index(0)));
  }
  tile.skipWords(segments.getFirstWord(segment));
  for (int64_t r = 0; matmul.lhs.areIntegers() && r < height; ++r)
    tile.starts.push_back(
        prepared.loadCorrection(chunk.task, row + r, segment));
  return microkernel->sum(tile);
}

void RowKernel::addScaled(const Chunk &chunk, Expr row,
                          const ColumnGroup &group, Expr segment,
                          const Exprs &accumulators, Exprs &totals) const {
  constexpr int64_t blocksAhead = 8;
  Expr block = matmul.segments.getBlock(segment, matmul.kPerRhsBlock);
  for (int64_t v : llvm::seq(vectors)) {
    int64_t slot = v * lanes / P::width, column = v * lanes % P::width;
    Parameters rhs =
        staged ? staged->loadParameters(chunk.task, slot, group.offset + column,
                                        lanes, block)
               : group.view.loadParameters(group.panels[slot],
                                           group.offset + column, lanes, block);
    if (!staged && column == 0 && matmul.segments.haveOwnScales)
      group.view.prefetchParameters(group.panels[slot], block + blocksAhead);
    for (size_t index = v; index < accumulators.size(); index += vectors)
      totals[index] =
          prepared.addScaled(chunk.task, row + index / vectors, segment,
                             totals[index], accumulators[index], rhs);
  }
}

void RowKernel::emitTile(const Chunk &chunk, Expr row, int64_t height,
                         const ColumnGroup &group) const {
  const Segments &segments = matmul.segments;
  Exprs totals(height * vectors, e.constant(e.f32, 0, lanes));
  auto addSegments = [&](Expr first, Expr end, const Exprs &initial) {
    return e.loop(first, end, 1, initial, [&](Expr segment, Exprs sofar) {
      addScaled(chunk, row, group, segment,
                sumSegment(chunk, row, height, group, segment), sofar);
      return sofar;
    });
  };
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
  } else if (together == 1) {
    totals = addSegments(e.index(0), segments.count, totals);
  } else {
    Expr step =
        together == wholeAxis ? max(segments.count, 1) : e.index(together);
    totals =
        e.loop(0, segments.count, step, totals, [&](Expr first, Exprs sofar) {
          Exprs sums =
              addSegments(first, min(first + step, segments.count), totals);
          for (auto [index, total] : llvm::enumerate(sofar))
            total = multiplyAdd(
                sums[index],
                prepared.loadScale(chunk.task, row + index / vectors, first),
                total);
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
  // A remainder gets its own tile if it is known, or if there are few that it
  // may be. Otherwise it is cut into powers of two.
  std::optional<int64_t> remainder = (rows % tileRows).getConstant();
  if (matmul.routes && matmul.routes->haveTable())
    remainder.reset();
  for (int64_t height = tileRows - 1; height > 0; --height) {
    if (remainder ? height != *remainder
                  : tileRows > 6 && !llvm::isPowerOf2_64(height))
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
    return Chunk{task, at[0], first,
                 min(matmul.countRows(at[0]) - first, chunkRows)};
  };
  schedule.forEachShare(
      tasks, matmul.countBatches() * chunks, groups,
      [&](Expr task, Expr line, Expr begin, Expr end) {
        Chunk chunk = getChunk(task, line);
        if (matmul.routes)
          end = select(chunk.rowCount > 0, end, begin);
        e.loop(begin, end, 1, [&](Expr index) {
          ColumnGroup group = getGroup(chunk, index);
          e.loop(0, P::width, vectors * lanes, [&](Expr offset) {
            group.offset = offset;
            emitTiles(chunk, group);
          });
        });
      },
      [&](Expr task, Expr line) {
        Chunk chunk = getChunk(task, line);
        matmul.ifUsed(chunk.batch, chunk.firstRow, [&] {
          prepared.prepare(task, chunk.batch, chunk.firstRow, chunk.rowCount);
        });
      });
}

Expr qnt::emitRowKernel(
    CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
    RowOffer offer,
    function_ref<std::unique_ptr<Microkernel>(const Matmul &)>
        createMicrokernel) {
  Matmul matmul(schedule.e, op, kernel);
  Expr rows = offer.countAccepted(matmul.rows);
  if (rows.getConstant() != 0)
    RowKernel(schedule, matmul, offer.first, rows, createMicrokernel(matmul))
        .emit();
  return offer.first + rows;
}

StringRef qnt::checkRowTiling(const MatmulProblem &, const CpuTarget &cpu,
                              KernelAttr kernel) {
  return isWithin(kernel.getRows(), 1, 16) &&
                 isWithin(kernel.getColumns(), std::min<int64_t>(cpu.lanes, 8),
                          128) &&
                 llvm::isPowerOf2_32(kernel.getColumns())
             ? ""
             : "expected 1 to 16 rows, and 8, 16, 32, 64 or 128 columns";
}

Tiling qnt::fitRowTiling(const MatmulProblem &problem, int64_t tileRows,
                         int64_t tileColumns, int64_t rows) {
  if (isAtMost(problem.rows, tileRows))
    tileRows = std::max<int64_t>(problem.rows, 1);
  return {tileRows, tileColumns, 1, 1, cpu_costs::byRow(rows)};
}
