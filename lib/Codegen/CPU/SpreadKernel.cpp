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

/// With eight rows, the activations and the sums take 16 KiB each.
static constexpr int64_t wordsPerStep = 16, mostPanels = 32;

namespace {

class SpreadKernel {
public:
  explicit SpreadKernel(const ShareLoop &loop)
      : loop(loop), cpu(loop.schedule.cpu), e(loop.schedule.e),
        matmul(loop.matmul), prepared(loop.prepared), tileRows(loop.tileRows),
        microkernel(createDotMicrokernel(e, cpu)),
        rowLength(wordsPerStep * P::wordDepth / 4 * cpu.lanes),
        spread(loop.allocate(e.i32, tileRows * rowLength)),
        sums(loop.allocate(e.i32, tileRows * mostPanels * P::rows)) {}

  void emit() const {
    loop.emit(
        mostPanels,
        [&](Pointer slots, Expr x) { microkernel->writeSlots(slots, x); },
        [&](const Share &share) { emitShare(share); });
  }

private:
  void emitShare(const Share &share) const;
  Pointer locateSums(const Share &share, Expr column, Operand row) const {
    return sums.get(share.task) +
           (column * tileRows + e.index(row) * cpu.lanes);
  }
  void addStep(const Share &share, Expr firstWord) const;

  const ShareLoop &loop;
  const CpuTarget &cpu;
  Emitter &e;
  const Matmul &matmul;
  const PreparedRows &prepared;
  int64_t tileRows;
  std::unique_ptr<Microkernel> microkernel;
  int64_t rowLength;
  TaskMemory spread, sums;
};

} // namespace

void SpreadKernel::addStep(const Share &share, Expr firstWord) const {
  constexpr int64_t foursPerWord = P::wordDepth / 4, panelsAhead = 2;
  const PanelView &weights = *matmul.panels;
  Tile tile{{},
            {},
            min(weights.wordCount - firstWord, wordsPerStep),
            weights.wordCount * panelsAhead,
            /*areSpread=*/true};
  for (int64_t row : llvm::seq(tileRows))
    tile.slots.push_back(spread.get(share.task) + row * rowLength);
  e.loop(0, tile.wordCount * foursPerWord, 1, [&](Expr four) {
    for (auto [row, slots] : llvm::enumerate(tile.slots)) {
      Pointer first =
          prepared.locateSlots(share.task, e.index(row), e.index(0)).as(e.i32);
      Expr value = (first + (firstWord * foursPerWord + four)).load();
      (slots + four * cpu.lanes).store(value.splat(cpu.lanes));
    }
  });

  Expr firstPanel = matmul.getPanel(share.batch, share.firstPanel);
  e.loop(0, share.panelCount * P::rows, cpu.lanes, [&](Expr column) {
    tile.weights = {weights.locateWords(firstPanel + column / P::rows,
                                        column % P::rows, firstWord)};
    for (auto [row, sum] : llvm::enumerate(microkernel->sum(tile))) {
      Pointer total = locateSums(share, column, row);
      total.store(total.load(cpu.lanes) + sum);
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
    Expr bias = prepared.loadSum(share.task, row, zero) * -P::codeBias;
    locateSums(share, column, row).store(bias.splat(cpu.lanes));
  });
  e.loop(0, matmul.panels->wordCount, wordsPerStep,
         [&](Expr word) { addStep(share, word); });
  forEachVector([&](Expr column, Expr row) {
    loop.store(share, row, column,
               locateSums(share, column, row).load(cpu.lanes));
  });
}

Expr qnt::emitSpreadKernel(CpuSchedule &schedule, const Matmul &matmul,
                           Expr firstRow) {
  int64_t tileRows = matmul.kernel.getSpreadRows();
  if (!tileRows || !suitsShares(matmul) || !matmul.lhs.areIntegers())
    return firstRow;
  Expr tiles = select(equal(matmul.segments.count, 1),
                      (matmul.rows - firstRow) / tileRows, 0);
  if (tiles.getConstant() == 0)
    return firstRow;
  Expr endRow = firstRow + tiles * tileRows;
  SpreadKernel(ShareLoop(schedule, matmul, firstRow, endRow, tileRows)).emit();
  return endRow;
}
