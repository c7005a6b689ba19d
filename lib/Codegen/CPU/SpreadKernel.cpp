//===- SpreadKernel.cpp - Ternary matmul for a few rows -------------------===//
//
// The row kernel spends a third of its instructions on broadcasting activations
// and unpacking weights. Here a short stretch of K is broadcast once, into the
// L1 cache, from where multiplies read it as part of their own instruction. A
// tile can then be one vector wide and twice as tall.
//
//===----------------------------------------------------------------------===//

#include "MatmulKernels.h"
#include "Microkernels.h"
#include "Shares.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

namespace {

class SpreadKernel {
public:
  SpreadKernel(const ShareLoop &loop, int64_t tileRows);

  void emit() const {
    loop.emit(
        mostPanels, [&](const Share &share) { emitShare(share); },
        [&](const Share &tile) {
          prepared.prepare(tile.task, tile.batch, tile.firstRow, tile.rowCount);
        });
  }

private:
  void emitShare(const Share &share) const;
  Pointer locateSums(const Share &share, Expr column, Operand row) const {
    return sums.get(share.task) +
           (column * tileRows + e.index(row) * cpu.lanes);
  }
  Expr addScaled(const Share &share, Expr total, Expr sum, Expr row,
                 Expr rhsScales, Expr segment) const;
  void addStep(const Share &share, Expr step) const;

  const ShareLoop &loop;
  const CpuTarget &cpu;
  Emitter &e;
  const Matmul &matmul;
  /// If so, a step is a segment, and `sums` holds them scaled.
  bool scalesEachStep;
  int64_t tileRows, wordsPerStep, rowLength, mostPanels;
  std::unique_ptr<Microkernel> microkernel;
  PreparedRows prepared;
  TaskMemory spread, sums;
};

} // namespace

// With eight rows, the activations and the sums each take half of the L1 cache.
SpreadKernel::SpreadKernel(const ShareLoop &loop, int64_t tileRows)
    : loop(loop), cpu(loop.schedule.cpu), e(loop.schedule.e),
      matmul(loop.matmul), scalesEachStep(matmul.segments.haveOwnScales),
      tileRows(tileRows),
      wordsPerStep((scalesEachStep ? matmul.segments.length : 256) /
                   matmul.layout.wordDepth),
      rowLength(wordsPerStep * matmul.layout.wordDepth / 4 * cpu.lanes),
      mostPanels(cpu.l1Cache / 2 / (8 * P::rows * 4)),
      microkernel(createDotMicrokernel(cpu, matmul)),
      prepared(loop.schedule, matmul, loop.tasks, loop.tileRows,
               microkernel->slots),
      spread(loop.allocate(e.i32, tileRows * rowLength)),
      sums(loop.allocate(scalesEachStep ? e.f32 : e.i32,
                         tileRows * mostPanels * P::rows)) {}

Expr SpreadKernel::addScaled(const Share &share, Expr total, Expr sum, Expr row,
                             Expr rhsScales, Expr segment) const {
  return matmul.addScaled(total,
                          sum - prepared.loadExcess(share.task, row, segment),
                          prepared.loadScale(share.task, row, segment),
                          rhsScales);
}

void SpreadKernel::addStep(const Share &share, Expr step) const {
  constexpr int64_t panelsAhead = 2;
  const PanelView &weights = matmul.panels;
  int64_t foursPerWord = matmul.layout.wordDepth / 4;
  Expr firstWord = step * wordsPerStep, zero = e.index(0);
  bool isWhole = weights.wordCount.getConstant().value_or(1) % wordsPerStep == 0;
  Tile tile{{},
            {},
            isWhole ? e.index(wordsPerStep)
                    : min(weights.wordCount - firstWord, wordsPerStep),
            weights.wordCount * panelsAhead,
            /*areSpread=*/true};
  for (int64_t row : llvm::seq(tileRows))
    tile.slots.push_back(spread.get(share.task) + row * rowLength);
  e.loop(0, tile.wordCount * foursPerWord, 1, [&](Expr four) {
    for (auto [row, slots] : llvm::enumerate(tile.slots)) {
      // Segments are whole runs of slots, and so follow each other.
      Pointer first = prepared.locateSlots(share.task, e.index(row), zero).as(e.i32);
      Expr value = (first + (firstWord * foursPerWord + four)).load();
      (slots + four * cpu.lanes).store(value.splat(cpu.lanes));
    }
  });

  Expr firstPanel = matmul.getPanel(share.batch, share.firstPanel);
  e.loop(0, share.panelCount * P::rows, cpu.lanes, [&](Expr column) {
    Expr panel = firstPanel + column / P::rows;
    tile.weights = {weights.locateWords(panel, column % P::rows, firstWord)};
    Exprs results = microkernel->sum(tile);
    Expr scales;
    if (scalesEachStep) {
      scales = loop.loadRhsScales(share, column, cpu.lanes, step);
      weights.prefetchParameters(
          panel + panelsAhead,
          matmul.segments.getBlock(step, matmul.rhsBlockDepth));
    }
    for (auto [row, sum] : llvm::enumerate(results)) {
      Pointer place = locateSums(share, column, row);
      Expr total = place.load(cpu.lanes);
      place.store(scales ? addScaled(share, total, sum, e.index(row), scales, step)
                         : total + sum);
    }
  });
}

void SpreadKernel::emitShare(const Share &share) const {
  Expr zero = e.index(0), columns = share.panelCount * P::rows;
  auto forEachVector = [&](function_ref<void(Expr, Expr)> body) {
    e.loop(0, columns, cpu.lanes, [&](Expr column) {
      e.loop(0, tileRows, 1, [&](Expr row) { body(column, row); });
    });
  };
  forEachVector([&](Expr column, Expr row) {
    locateSums(share, column, row)
        .store(e.constant(sums.base.getElementType(), 0, cpu.lanes));
  });
  e.loop(0, ceilDiv(matmul.panels.wordCount, wordsPerStep), 1,
         [&](Expr step) { addStep(share, step); });
  forEachVector([&](Expr column, Expr row) {
    Expr total = locateSums(share, column, row).load(cpu.lanes);
    if (!scalesEachStep)
      total = addScaled(share, e.constant(e.f32, 0, cpu.lanes), total, row,
                        loop.loadRhsScales(share, column, cpu.lanes, zero), zero);
    loop.store(share, row, column, total);
  });
}

Expr qnt::emitSpreadKernel(CpuSchedule &schedule, const Matmul &matmul,
                           Expr firstRow) {
  int64_t tileRows = matmul.kernel.getSpreadRows();
  if (!tileRows || !suitsSumsInMemory(matmul) || !matmul.lhs.areIntegers())
    return firstRow;
  Expr tiles = (matmul.rows - firstRow) / tileRows;
  if (!matmul.segments.haveOwnScales)
    tiles = select(equal(matmul.segments.count, 1), tiles, 0);
  if (tiles.getConstant() == 0)
    return firstRow;
  Expr endRow = firstRow + tiles * tileRows;
  SpreadKernel(ShareLoop(schedule, matmul, firstRow, endRow, tileRows), tileRows)
      .emit();
  return endRow;
}
