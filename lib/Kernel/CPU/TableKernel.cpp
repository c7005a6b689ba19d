//===- TableKernel.cpp - Ternary matmul with rows in the lanes ------------===//
//
// Four ternary weights have 81 combinations. For four elements of K and a tile
// of activation rows, a table holds all 81 signed sums, one row in each lane. A
// byte of weights then costs one load and one add for the whole tile, with no
// multiply: twice what multiplying bytes can do.
//
// With activations x[row][k], and 32 rows in the `i16` lanes of an entry:
//
//   the entry for weights (+1, 0, -1, +1) at k = 8..11
//     lane 0   x[0][8]  - x[0][10]  + x[0][11]
//     lane 1   x[1][8]  - x[1][10]  + x[1][11]
//     ...
//     lane 31  x[31][8] - x[31][10] + x[31][11]
//
// Each column whose weights at k = 8..11 are those adds that entry to its own
// vector of 32 running sums. So a vector is one column's rows, and the results
// are transposed as they are stored.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "PreparedRows.h"
#include "Shares.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

/// Eight tables of 81 cache lines about fill an L1 cache.
static constexpr int64_t wordsPerStep = 2, tablesPerWord = 4, kPerTable = 4;
static constexpr int64_t tablesPerStep = wordsPerStep * tablesPerWord;
static constexpr int64_t tableEntries = 81;

namespace {

class TableKernel {
public:
  TableKernel(const ShareLoop &loop, const Matmul &matmul, int64_t tileRows);

  void emit() const {
    loop.emit(
        48, mostPanels, [&](const Share &share) { emitShare(share); },
        [&](const Share &tile) {
          prepared.prepare(tile.task, tile.batch, tile.firstRow, tile.rowCount);
        });
  }

private:
  void emitShare(const Share &share) const;
  void transposeStep(const Share &share, Expr step) const;
  /// Adds integer activations' magnitudes to `bounds`.
  Expr buildTables(const Share &share, Expr step, Expr bounds) const;
  void findEntries(Pointer words, Pointer offsets) const;
  void addEntries(const Share &share, Expr step, bool endsSpan) const;
  Expr loadRhsScales(const Share &share, Expr column, int64_t lanes,
                     Expr segment) const;
  void gatherRowScales(const Share &share, Expr segment) const;
  void addToTotals(const Share &share, Expr at, Expr row, Expr sum) const;
  void storeResults(const Share &share) const;

  const ShareLoop &loop;
  Emitter &e;
  const Matmul &matmul;
  bool areIntegers, haveOwnScales;
  /// Of tables and running sums: `i16` or `f32`.
  Type laneType;
  int64_t tileRows, mostPanels;
  /// The steps of a segment, if those have their own scales.
  int64_t span = 0;
  PreparedRows prepared;
  /// `accumulators` move into `totals` to be scaled, or before they can
  /// overflow.
  TaskMemory transposed, tables, offsets, accumulators, totals, rowScales,
      columnScales;
};

} // namespace

TableKernel::TableKernel(const ShareLoop &loop, const Matmul &matmul,
                         int64_t tileRows)
    : loop(loop), e(loop.schedule.e), matmul(matmul),
      areIntegers(matmul.lhs.areIntegers()),
      haveOwnScales(matmul.segments.haveOwnScales),
      laneType(areIntegers ? e.i16 : e.f32), tileRows(tileRows),
      // Their running sums take under half of the L2 cache.
      mostPanels(loop.schedule.cpu.l2Cache * 7 / 16 / (P::width * 64)),
      prepared(loop.schedule, matmul, loop.tasks, loop.tileRows,
               {areIntegers ? e.i8 : e.f32, matmul.layout.kPerWord,
                [](Pointer slots, Expr values) { slots.store(values); }}) {
  int64_t kPerStep = wordsPerStep * matmul.layout.kPerWord;
  if (haveOwnScales)
    span = matmul.segments.length / kPerStep;
  Expr sumCount = min(loop.panels, mostPanels) * (P::width * tileRows);
  transposed = loop.allocate(e.i32, tablesPerStep * kPerTable * tileRows);
  tables = loop.allocate(laneType, tablesPerStep * tableEntries * tileRows);
  offsets = loop.allocate(e.i16, 2 * tablesPerStep * P::width);
  totals = accumulators = loop.allocate(laneType, sumCount);
  if (areIntegers || haveOwnScales)
    totals = loop.allocate(haveOwnScales ? e.f32 : e.i32, sumCount);
  rowScales = loop.allocate(e.f32, tileRows);
  columnScales = loop.allocate(e.f32, P::width);
}

Expr TableKernel::loadRhsScales(const Share &share, Expr column, int64_t lanes,
                                Expr segment) const {
  return matmul.panels
      .loadParameters(
          matmul.getPanel(share.batch, share.firstPanel + column / P::width),
          column % P::width, lanes,
          matmul.segments.getBlock(segment, matmul.kPerRhsBlock))
      .scale;
}

void TableKernel::gatherRowScales(const Share &share, Expr segment) const {
  e.loop(0, tileRows, 1, [&](Expr row) {
    (rowScales.get(share.task) + row)
        .store(prepared.loadScale(share.task, min(row, share.rowCount - 1),
                                  segment));
  });
}

void TableKernel::addToTotals(const Share &share, Expr at, Expr row,
                              Expr sum) const {
  Pointer place = totals.get(share.task) + at;
  Expr total = place.load(tileRows);
  if (!haveOwnScales)
    return place.store(total + sum.to(e.i32));
  place.store(matmul.addScaled(
      total, sum,
      areIntegers ? rowScales.get(share.task).load(tileRows) : Expr(),
      (columnScales.get(share.task) + row).load()));
}

/// Puts a step's activations into `transposed`, 32 bits of each row at a time.
void TableKernel::transposeStep(const Share &share, Expr step) const {
  int64_t side = std::min<int64_t>(e.target.lanes, 8);
  int64_t length = tablesPerStep * (areIntegers ? 1 : kPerTable);
  e.loop(0, tileRows, side, [&](Expr firstRow) {
    e.loop(0, length, side, [&](Expr offset) {
      Exprs rows;
      for (int64_t i : llvm::seq(side)) {
        // Lanes past the last row repeat it.
        Expr row = min(firstRow + i, share.rowCount - 1);
        Pointer slots = prepared.locateSlots(share.task, row, e.index(0));
        rows.push_back((slots.as(e.i32) + (step * length + offset)).load(side));
      }
      for (auto [i, values] : llvm::enumerate(transpose(rows)))
        (transposed.get(share.task) + ((offset + i) * tileRows + firstRow))
            .store(values);
    });
  });
}

Expr TableKernel::buildTables(const Share &share, Expr step,
                              Expr bounds) const {
  transposeStep(share, step);
  auto load = [&](Expr index) {
    return (transposed.get(share.task) + index * tileRows).load(tileRows);
  };
  return e.loop(0, tablesPerStep, 1, bounds, [&](Expr table, Exprs sofar) {
    Exprs x;
    for (int64_t k : llvm::seq(kPerTable))
      x.push_back(
          areIntegers
              ? (load(table) << (24 - 8 * k)).shiftRightSigned(24).to(e.i16)
              : load(table * kPerTable + k).bitcast(e.f32));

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
    for (Expr value : areIntegers ? x : Exprs())
      sofar[0] = sofar[0] + max(value, 0 - value);
    return sofar;
  })[0];
}

/// Turns one word of each of a panel's rows into the byte offsets of entries.
void TableKernel::findEntries(Pointer words, Pointer to) const {
  int64_t entryBytes = tileRows * laneType.getIntOrFloatBitWidth() / 8;
  Expr base4 = words.load(P::width).bitcast(e.i16);
  Expr base9 = base4 - ((base4 >> 2) & 0x3333);
  Expr base81 = base9 - ((base9 >> 4) & 0x0F0F) * 7;
  to.store(base81.bitcast(e.i8).toUnsigned(e.i16) * entryBytes);
}

void TableKernel::addEntries(const Share &share, Expr step,
                             bool endsSpan) const {
  const PanelView &weights = matmul.panels;
  Expr firstPanel = matmul.getPanel(share.batch, share.firstPanel);
  constexpr int64_t perWord = tablesPerWord * P::width, panelsAhead = 8;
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
    if (endsSpan && haveOwnScales)
      columnScales.get(share.task)
          .store(loadRhsScales(share, panel * P::width, P::width, step / span));
    auto addRow = [&](Expr row) {
      Expr at = (panel * P::width + row) * tileRows;
      Pointer running = accumulators.get(share.task) + at;
      Exprs terms;
      for (int64_t table : llvm::seq(tablesPerStep)) {
        // Loads are the bottleneck, so one fetches four offsets.
        Pointer four =
            found + (row * tablesPerWord + table / tablesPerWord * perWord);
        Expr offset =
            (four.as(e.i64).load() >> table % tablesPerWord * 16) & 0xFFFF;
        Pointer entries =
            tables.get(share.task) + table * tableEntries * tileRows;
        terms.push_back(
            (entries.as(e.i8) + offset).as(laneType).load(tileRows));
      }
      // Two chains halve the wait for each addition.
      Expr sum = running.load(tileRows), other = terms.pop_back_val();
      for (auto [index, term] : llvm::enumerate(terms))
        (index < 4 ? sum : other) = (index < 4 ? sum : other) + term;
      sum = sum + other;
      if (!endsSpan)
        return running.store(sum);
      addToTotals(share, at, row, sum);
      running.store(e.constant(laneType, 0, tileRows));
    };
    int64_t unroll = endsSpan ? 1 : 4;
    e.loop(0, P::width, unroll, [&](Expr first) {
      for (int64_t i : llvm::seq(unroll))
        addRow(first + i);
    });
  });
}

void TableKernel::storeResults(const Share &share) const {
  int64_t lanes = e.target.lanes;
  Pointer results = totals.get(share.task);
  Expr zero = e.index(0);
  e.loop(0, share.panelCount * P::width, lanes, [&](Expr column) {
    e.loop(0, share.rowCount, lanes, [&](Expr firstRow) {
      Exprs columns;
      for (int64_t i : llvm::seq(lanes))
        columns.push_back(
            (results + ((column + i) * tileRows + firstRow)).load(lanes));
      // Going back through memory lets one loop finish all the rows.
      for (auto [i, values] : llvm::enumerate(transpose(columns)))
        (results + ((column + i) * tileRows + firstRow)).store(values);
      e.loop(0, min(share.rowCount - firstRow, lanes), 1, [&](Expr i) {
        Expr values =
            (results + ((column + i) * tileRows + firstRow)).load(lanes);
        if (!haveOwnScales)
          values = matmul.addScaled(
              e.constant(e.f32, 0, lanes), values,
              prepared.loadScale(share.task, firstRow + i, zero),
              loadRhsScales(share, column, lanes, zero));
        loop.store(share, firstRow + i, column, values);
      });
    });
  });
}

void TableKernel::emitShare(const Share &share) const {
  e.loop(0, share.panelCount * P::width * tileRows, tileRows, [&](Expr at) {
    (accumulators.get(share.task) + at)
        .store(e.constant(laneType, 0, tileRows));
    if (areIntegers || haveOwnScales)
      (totals.get(share.task) + at)
          .store(e.constant(totals.base.getElementType(), 0, tileRows));
  });
  Expr steps = ceilDiv(matmul.panels.wordCount, wordsPerStep);
  Expr zeros = e.constant(e.i16, 0, tileRows);
  e.loop(0, steps, 1, zeros, [&](Expr step, const Exprs &carried) {
    // No sum is larger than that of its activations' magnitudes.
    Expr bounds = buildTables(share, step, carried[0]);
    constexpr int64_t room = INT16_MAX - 128 * tablesPerStep * kPerTable;
    Expr endsSpan =
        haveOwnScales ? equal((step + 1) % span, 0) | equal(step + 1, steps)
        : areIntegers ? ~all(bounds <= room) | equal(step + 1, steps)
                      : e.constant(e.getI1Type(), 0);
    e.when(
        endsSpan,
        [&] {
          if (haveOwnScales && areIntegers)
            gatherRowScales(share, step / span);
          addEntries(share, step, /*endsSpan=*/true);
        },
        [&] { addEntries(share, step, /*endsSpan=*/false); });
    return Exprs{select(endsSpan, zeros, bounds)};
  });
  storeResults(share);
}

static StringRef findObstacle(const MatmulProblem &problem, const CpuTarget &) {
  if (!problem.layout || !problem.isTernary() ||
      problem.getForm() != PanelForm::Words)
    return otherFormats;
  // Sums are scaled between steps of 32, and integer ones must fit in 16 bits.
  int64_t segment = problem.getSegment();
  double largest =
      problem.hasIntegerLhs() ? -problem.lhs->getValueInfo().min : 0;
  bool suits = segment == wholeAxis || (segment % 32 == 0 && segment >= 64 &&
                                        double(segment) * largest <= INT16_MAX);
  return suits ? ""
               : "scales must change after a multiple of 32 elements of K, "
                 "from 64 to as many as a sum of 16 bits holds";
}

static Tiling estimate(const MatmulProblem &problem, const CpuTarget &cpu,
                       int64_t rows) {
  using namespace cpu_costs;
  Tiling tiling;
  // A dot product into words beats tables at any size.
  if (!isAtMost(problem.columns, fewestTableColumns - 1) &&
      !(problem.hasIntegerLhs() && cpu.dotsIntoWords))
    tiling.cost = withSetup(rows, problem.hasIntegerLhs() ? tableBeatsDot
                                  : cpu.lanes > 8         ? tableBeatsWideLookup
                                                          : tableBeatsLookup);
  return tiling;
}

static Expr emit(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 RowOffer offer) {
  Matmul matmul(schedule.e, op, kernel);
  // An entry is a cache line, or half of one for a last tile that is short.
  int64_t full = matmul.lhs.areIntegers() ? 32 : 16;
  int64_t half = std::max(full / 2, schedule.cpu.lanes);
  // A last tile with too few rows is left to the row kernel.
  Expr offered = matmul.rows - offer.first, spare = offered % half;
  Expr rows = offered - select(spare < offer.fewest, spare, 0);
  if (!matmul.segments.haveOwnScales)
    rows = select(equal(matmul.segments.count, 1), rows, 0);
  Expr split = half == full ? rows : min(ceilDiv(rows, half) / 2 * full, rows);
  auto emitRows = [&](Expr begin, Expr end, int64_t tileRows) {
    if ((end - begin).getConstant() != 0)
      TableKernel(ShareLoop(schedule, matmul, offer.first + begin,
                            offer.first + end, tileRows),
                  matmul, tileRows)
          .emit();
  };
  emitRows(schedule.e.index(0), split, full);
  emitRows(split, rows, half);
  return offer.first + rows;
}

const CpuFamily qnt::tableFamily = {
    {"table", "table", findObstacle, estimate, /*checkTiling=*/nullptr,
     /*quantizesLhs=*/
     [](const MatmulProblem &problem) { return problem.hasIntegerLhs(); },
     /*mayLeaveRows=*/[](const MatmulProblem &) { return true; }},
    emit};
