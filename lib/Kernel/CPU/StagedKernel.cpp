//===- StagedKernel.cpp - Matmul in floats for many rows ------------------===//
//
// A `TileSource` turns a short stretch of a few columns into floats in the L1
// cache. They then meet every row in `FloatTile`s, whose sums are kept in the
// L2 cache until the end of K.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "FloatTile.h"
#include "PanelDecoder.h"
#include "TileSource.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

Blocking::Blocking(const CpuTarget &cpu)
    : vectors(FloatTile::countVectors(cpu)),
      panels(llvm::divideCeilSigned(vectors * cpu.lanes, P::width)),
      columns(panels * P::width),
      kPerGroup(std::max<int64_t>(
          llvm::bit_floor(uint64_t(cpu.l1Cache / 4 / (columns * 4))), 64)),
      rows(std::min<int64_t>(cpu.l2Cache / 4 / (kPerGroup * 4), 128)) {}

namespace {

class StagedKernel {
public:
  StagedKernel(const ShareLoop &loop, const Blocking &blocking,
               const SourceView &lhs, const TileSource &source);

  void emit() const {
    loop.emit(8, mostPanels, [&](const Share &share) { emitShare(share); });
  }

private:
  Pointer locateAccumulators(const Share &share, Expr column, Expr row) const {
    return accumulators.get(share.task) +
           (column / columns * FloatTile::padRows(share.rowCount) + row) *
               columns +
           column % columns;
  }
  void copyActivations(const Share &share, Expr begin, Expr length) const;
  void addBlock(const Share &share, Expr panel, Expr begin, Expr length) const;
  void emitShare(const Share &share) const;

  const ShareLoop &loop;
  const CpuTarget &cpu;
  Emitter &e;
  const Product &matmul;
  const Blocking &blocking;
  const SourceView &lhs;
  const TileSource &source;
  int64_t columns, rowStride, mostPanels;
  TaskMemory activations, weights, accumulators;
};

} // namespace

StagedKernel::StagedKernel(const ShareLoop &loop, const Blocking &blocking,
                           const SourceView &lhs, const TileSource &source)
    : loop(loop), cpu(loop.schedule.cpu), e(loop.schedule.e),
      matmul(loop.matmul), blocking(blocking), lhs(lhs), source(source),
      columns(blocking.columns),
      // One more cache line keeps the rows in different cache sets.
      rowStride(blocking.kPerGroup + 16),
      mostPanels(cpu.l2Cache / 2 / (blocking.rows * columns * 4) *
                 blocking.panels) {
  Expr rows = FloatTile::padRows(loop.tileRows);
  activations = loop.allocate(e.f32, rows * rowStride);
  weights =
      loop.allocate(e.f32, source.groupsAtOnce * blocking.kPerGroup * columns);
  accumulators = loop.allocate(e.f32, rows * (mostPanels * P::width));
}

void StagedKernel::copyActivations(const Share &share, Expr begin,
                                   Expr length) const {
  constexpr int64_t lanes = 32;
  e.loop(0, FloatTile::padRows(share.rowCount), 1, [&](Expr row) {
    // Rows past the last repeat it.
    Exprs position = matmul.getLhsLine(
        share.batch, share.firstRow + min(row, share.rowCount - 1));
    position.emplace_back();
    e.loop(0, length, lanes, [&](Expr k) {
      position.back() = begin + k;
      Run run = makeRun(position, lanes, matmul.sizeK, lanes);
      (activations.get(share.task) + (row * rowStride + k))
          .store(run.fillTail(lhs.load(run), 0));
    });
  });
}

/// `panel` is the block's first, within the share.
void StagedKernel::addBlock(const Share &share, Expr panel, Expr begin,
                            Expr length) const {
  Expr groups = source.groupsAtOnce == 1
                    ? e.index(1)
                    : min(ceilDiv(share.panelCount - panel, blocking.panels),
                          source.groupsAtOnce);
  Pointer staged = weights.get(share.task);
  source.stage(share.task,
               {share.batch, share.firstPanel + panel, groups, begin, length},
               staged);

  Expr after = panel + source.groupsAtOnce * blocking.panels,
       isLast = after >= share.panelCount;
  WeightBlock next{share.batch, share.firstPanel + select(isLast, 0, after),
                   groups, begin + select(isLast, length, 0), length};
  Expr rows = FloatTile::padRows(share.rowCount),
       heights = ceilDiv(rows, FloatTile::tall);
  int64_t width = blocking.vectors * cpu.lanes;
  e.loop(0, groups * columns, width, [&](Expr offset) {
    FloatTile::forEachHeight(rows, [&](Expr row, int64_t height) {
      source.prefetchBeforeTile(
          next, offset / width * heights + ceilDiv(row, FloatTile::tall),
          groups * (columns / width) * heights);
      FloatTile tile{height,
                     blocking.vectors,
                     activations.get(share.task) + row * rowStride,
                     staged +
                         (offset / columns * (blocking.kPerGroup * columns) +
                          offset % columns),
                     rowStride,
                     columns};
      Pointer totals =
          locateAccumulators(share, panel * P::width + offset, row);
      Exprs sums = tile.multiply(
          cpu, length, [&](Expr k) { source.prefetchInTile(next, k); });
      for (auto [index, sum] : llvm::enumerate(sums)) {
        Pointer total = totals + (index / tile.vectors * columns +
                                  index % tile.vectors * cpu.lanes);
        total.store(total.load(cpu.lanes) + sum);
      }
    });
  });
}

void StagedKernel::emitShare(const Share &share) const {
  Expr count = ceilDiv(share.panelCount, blocking.panels) * columns;
  e.loop(0, count * FloatTile::padRows(share.rowCount), P::width, [&](Expr at) {
    (accumulators.get(share.task) + at).store(e.constant(e.f32, 0, P::width));
  });
  e.loop(0, matmul.sizeK, blocking.kPerGroup, [&](Expr begin) {
    Expr length = ceilDiv(min(matmul.sizeK - begin, blocking.kPerGroup),
                          source.kMultiple) *
                  source.kMultiple;
    copyActivations(share, begin, length);
    e.loop(0, share.panelCount, source.groupsAtOnce * blocking.panels,
           [&](Expr panel) { addBlock(share, panel, begin, length); });
  });
  e.loop(0, share.rowCount, 1, [&](Expr row) {
    e.loop(0, share.panelCount * P::width, P::width, [&](Expr column) {
      loop.store(share, row, column,
                 locateAccumulators(share, column, row).load(P::width) *
                     source.unit);
    });
  });
}

static StringRef findObstacle(const MatmulProblem &problem, const CpuTarget &) {
  bool sumsIntegers = problem.layout ? problem.hasIntegerLhs()
                                     : SumPlan(problem.lhs, problem.rhs,
                                               problem.kIsLast, problem.sizeK)
                                           .sumsIntegers;
  return sumsIntegers || problem.isTernary() ? otherFormats : StringRef();
}

static Tiling estimate(const MatmulProblem &problem, const CpuTarget &cpu,
                       int64_t rows) {
  using namespace cpu_costs;
  Tiling tiling;
  if (!problem.layout && !isAtMost(problem.columns, fewestStagedColumns - 1))
    tiling.cost = withSetup(rows, stagingBeatsDecoding);
  // The FMA kernel decodes again for each tile of rows. With wide vectors it
  // has so many sums in registers that this still costs less than staging.
  if (!problem.layout || cpu.lanes > 8)
    return tiling;
  int64_t tileRows = fmaFamily.estimate(problem, cpu, rows).rows,
          tiles = tileRows == 6 && getValueTable(*problem.rhs).empty()
                      ? tallTilesBeatStaging
                      : 1;
  tiling.cost = withSetup(rows, passesThroughHalves(problem, cpu)
                                    ? stagedRowsPerRegisterPair *
                                          (cpu.vectorRegisters / 2)
                                    : tiles * tileRows + 1);
  return tiling;
}

static Expr emit(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 RowOffer offer) {
  Product matmul(schedule.e, op);
  Expr rows = offer.countAccepted(matmul.rows);
  if (rows.getConstant() == 0)
    return offer.first;
  Blocking blocking(schedule.cpu);
  Expr some = max(rows, 1), end = offer.first + rows;
  Expr tileRows = ceilDiv(ceilDiv(some, ceilDiv(some, blocking.rows)), 2) * 2;
  ShareLoop loop(schedule, matmul, offer.first, end, tileRows, blocking.panels);
  SourceView lhs(schedule.e, op.getLhs(),
                 getSchemeOrNull(op.getLhsSchemeAttr()), matmul.lhsExtents);
  std::unique_ptr<TileSource> source =
      op.getRhsLayoutAttr() ? createPanelSource(loop, blocking, op, kernel)
                            : createStoreSource(loop, blocking, op);
  StagedKernel(loop, blocking, lhs, *source).emit();
  return end;
}

const CpuFamily qnt::stagedFamily = {
    {"staged", "staged", findObstacle, estimate}, emit};
