//===- TableKernel.cpp - Ternary matmul with rows in the lanes ------------===//
//
// Four weights have 81 combinations. For four columns of a tile of activation
// rows, a table holds all 81 signed sums, one row in each lane. A byte of
// weights then costs one load and one add for the whole tile, with no multiply:
// twice what multiplying bytes can do.
//
//===----------------------------------------------------------------------===//

#include "MatmulKernels.h"
#include "Shares.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

/// Eight tables of 81 cache lines about fill an L1 cache.
static constexpr int64_t wordsPerStep = 2, tablesPerWord = 4, tableDepth = 4;
static constexpr int64_t tablesPerStep = wordsPerStep * tablesPerWord;
static constexpr int64_t tableEntries = 81;
/// The sums of this many panels stay in the L2 cache.
static constexpr int64_t mostPanels = 112;

namespace {

class TableKernel {
public:
  explicit TableKernel(const ShareLoop &loop);

  void emit() const {
    loop.emit(
        mostPanels, [](Pointer slots, Expr values) { slots.store(values); },
        [&](const Share &share) { emitShare(share); });
  }

private:
  void emitShare(const Share &share) const;
  void buildTables(const Share &share, Expr step) const;
  void findEntries(Pointer words, Pointer offsets) const;
  void addEntries(const Share &share, Expr step, bool widens) const;
  void storeResults(const Share &share) const;

  const ShareLoop &loop;
  Emitter &e;
  const Matmul &matmul;
  bool areIntegers;
  /// Of tables and running sums: `i16` or `f32`.
  Type laneType;
  int64_t tileRows;
  /// `i16` sums move into `wideSums` before they can overflow.
  TaskMemory tables, offsets, sums, wideSums;
};

} // namespace

TableKernel::TableKernel(const ShareLoop &loop)
    : loop(loop), e(loop.schedule.e), matmul(loop.matmul),
      areIntegers(matmul.lhs.areIntegers()),
      laneType(areIntegers ? e.i16 : e.f32), tileRows(loop.tileRows) {
  Expr sumCount = min(loop.panels, mostPanels) * (P::rows * tileRows);
  tables = loop.allocate(laneType, tablesPerStep * tableEntries * tileRows);
  offsets = loop.allocate(e.i16, 2 * tablesPerStep * P::rows);
  sums = loop.allocate(laneType, sumCount);
  if (areIntegers)
    wideSums = loop.allocate(e.i32, sumCount);
}

void TableKernel::buildTables(const Share &share, Expr step) const {
  Pointer first = loop.prepared.locateSlots(share.task, e.index(0), e.index(0));
  // Lanes past the last row repeat it.
  Expr rowOffsets = min(e.iota(tileRows), (share.rowCount - 1).to(e.i32)) *
                    loop.prepared.getRowStride().to(e.i32);
  e.loop(0, tablesPerStep, 1, [&](Expr table) {
    Pointer columns = first + (step * tablesPerStep + table) * tableDepth;
    Exprs x;
    Expr bytes =
        areIntegers ? columns.as(e.i32).gather(rowOffsets >> 2) : Expr();
    for (int64_t k : llvm::seq(tableDepth))
      x.push_back(areIntegers
                      ? (bytes << (24 - 8 * k)).shiftRightSigned(24).to(e.i16)
                      : (columns + k).gather(rowOffsets));

    // Digit `k` of an entry's number in base 3 is weight `k` + 1.
    Pointer entries =
        tables.get(share.task) + table * (tableEntries * tileRows);
    auto expand = [&](Expr sum, int64_t k) {
      return Exprs{sum - x[k], sum, sum + x[k]};
    };
    Expr zero = e.constant(laneType, 0, tileRows);
    int64_t entry = 0;
    for (Expr three : expand(zero, 3))
      for (Expr two : expand(three, 2))
        for (Expr one : expand(two, 1))
          for (Expr sum : expand(one, 0))
            (entries + tileRows * entry++).store(sum);
  });
}

/// Turns one word of each of a panel's rows into the byte offsets of entries:
/// bytes 0 and 2 of every row, then bytes 1 and 3.
void TableKernel::findEntries(Pointer words, Pointer to) const {
  int64_t entryBytes = tileRows * laneType.getIntOrFloatBitWidth() / 8;
  Expr base4 = words.load(P::rows).bitcast(e.i16);
  Expr base9 = base4 - ((base4 >> 2) & 0x3333);
  Expr base81 = base9 - ((base9 >> 4) & 0x0F0F) * 7;
  to.store((base81 & 0xFF) * entryBytes);
  (to + 2 * P::rows).store((base81 >> 8) * entryBytes);
}

void TableKernel::addEntries(const Share &share, Expr step, bool widens) const {
  const PanelView &weights = *matmul.panels;
  Expr firstPanel = matmul.getPanel(share.batch, share.firstPanel);
  constexpr int64_t perWord = tablesPerWord * P::rows, panelsAhead = 8;
  auto getOffsets = [&](Expr panel) {
    return offsets.get(share.task) + panel % 2 * (wordsPerStep * perWord);
  };
  auto find = [&](Expr panel) {
    Expr index = firstPanel + min(panel, share.panelCount - 1);
    for (int64_t i : llvm::seq(wordsPerStep)) {
      // A word past the end meets activations of zero, so any will do.
      Expr word = min(step * wordsPerStep + i, weights.wordCount - 1);
      findEntries(weights.locateWords(index, 0, word),
                  getOffsets(panel) + i * perWord);
      weights.locateWords(index + panelsAhead, 0, word).prefetch();
    }
  };
  // Offsets are found a panel early, so that no load waits for their store.
  find(e.index(0));
  e.loop(0, share.panelCount, 1, [&](Expr panel) {
    find(panel + 1);
    Pointer found = getOffsets(panel);
    auto addRow = [&](Expr row) {
      Expr at = (panel * P::rows + row) * tileRows;
      Pointer running = sums.get(share.task) + at;
      Exprs terms;
      for (int64_t table : llvm::seq(tablesPerStep)) {
        int64_t byte = table % tablesPerWord;
        int64_t place =
            table / tablesPerWord * perWord + byte % 2 * 2 * P::rows + byte / 2;
        Expr offset = (found + (row * 2 + place)).load().toUnsigned(e.i64);
        Pointer entries =
            tables.get(share.task) + table * tableEntries * tileRows;
        terms.push_back(
            (entries.as(e.i8) + offset).as(laneType).load(tileRows));
      }
      Expr sum = running.load(tileRows);
      for (Expr term : terms)
        sum = sum + term;
      if (!widens)
        return running.store(sum);
      Pointer wide = wideSums.get(share.task) + at;
      wide.store(wide.load(tileRows) + sum.to(e.i32));
      running.store(e.constant(laneType, 0, tileRows));
    };
    e.loop(0, P::rows, 4, [&](Expr first) {
      for (int64_t i : llvm::seq(4))
        addRow(first + i);
    });
  });
}

void TableKernel::storeResults(const Share &share) const {
  int64_t lanes = e.target.lanes;
  Pointer totals = (areIntegers ? wideSums : sums).get(share.task);
  e.loop(0, share.panelCount * P::rows, lanes, [&](Expr column) {
    e.loop(0, share.rowCount, lanes, [&](Expr firstRow) {
      Exprs columns;
      for (int64_t i : llvm::seq(lanes))
        columns.push_back(
            (totals + ((column + i) * tileRows + firstRow)).load(lanes));
      // Going back through memory lets one loop finish all the rows.
      for (auto [i, values] : llvm::enumerate(transpose(columns)))
        (totals + ((column + i) * tileRows + firstRow)).store(values);
      e.loop(0, min(share.rowCount - firstRow, lanes), 1, [&](Expr i) {
        Expr values =
            (totals + ((column + i) * tileRows + firstRow)).load(lanes);
        loop.store(share, firstRow + i, column, values);
      });
    });
  });
}

void TableKernel::emitShare(const Share &share) const {
  e.loop(0, share.panelCount * P::rows * tileRows, tileRows, [&](Expr at) {
    (sums.get(share.task) + at).store(e.constant(laneType, 0, tileRows));
    if (areIntegers)
      (wideSums.get(share.task) + at).store(e.constant(e.i32, 0, tileRows));
  });
  Expr steps = ceilDiv(matmul.panels->wordCount, wordsPerStep);
  e.loop(0, steps, 1, [&](Expr step) {
    buildTables(share, step);
    if (!areIntegers)
      return addEntries(share, step, /*widens=*/false);
    auto largest = int64_t(-matmul.lhs.getScheme().getValueInfo().min);
    int64_t span = INT16_MAX / (largest * wordsPerStep * P::wordDepth);
    e.when(
        equal((step + 1) % span, 0) | equal(step + 1, steps),
        [&] { addEntries(share, step, /*widens=*/true); },
        [&] { addEntries(share, step, /*widens=*/false); });
  });
  storeResults(share);
}

Expr qnt::emitTableKernel(CpuSchedule &schedule, const Matmul &matmul) {
  Expr zero = schedule.e.index(0);
  if (!matmul.kernel.getTablesFrom() || !suitsShares(matmul))
    return zero;
  // An entry is a cache line, or half of one if the rows are known to be few.
  int64_t tileRows = matmul.lhs.areIntegers() ? 32 : 16;
  if (matmul.rows.getConstant().value_or(tileRows) <= tileRows / 2 &&
      tileRows / 2 >= schedule.cpu.lanes)
    tileRows /= 2;
  // A last tile with too few rows is left to the other kernels.
  Expr spare = matmul.rows % tileRows;
  Expr rows =
      matmul.rows - select(spare < matmul.kernel.getTablesFrom(), spare, 0);
  rows = select(equal(matmul.segments.count, 1), rows, 0);
  if (rows.getConstant() != 0)
    TableKernel(ShareLoop(schedule, matmul, zero, rows, tileRows)).emit();
  return rows;
}
