//===- WarpgroupKernel.cpp - Tiles, their loader, and the warps' roles ----===//

#include "Costs.h"
#include "Families.h"
#include "Warpgroups.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::warpgroups;

using P = PanelLayout;

/// The barriers, and room to align what follows them.
static constexpr int64_t barrierBytes = 1024, alignment = 1024;
/// More would leave too few stages.
static constexpr int64_t mostStageLines = 320;

StageLayout::StageLayout(const MmaMatmul &matmul)
    : matmul(matmul), kPerStage(matmul.plan.getKPerStage()),
      kPerRowScale(kPerStage), count(ceilDiv(matmul.sizeK, kPerStage)),
      weightsOffset(matmul.plan.lhsTerms * matmul.kernel.getRows() * lineBytes),
      copiedBytes(weightsOffset) {
  if (matmul.panels)
    addPanels(*matmul.panels);
  else
    copiedBytes += matmul.kernel.getColumns() * lineBytes;
  rowScalesOffset = copiedBytes;
  int64_t rowScales = 0;
  if (matmul.hasLhsBlocks()) {
    if (matmul.lhsParameters->blocks.cell.back() % kPerStage != 0)
      kPerRowScale = matmul.plan.getKPerPromotion();
    rowScales = kPerStage / kPerRowScale * mostTileRows;
  }
  bytes = int64_t(llvm::alignTo(copiedBytes + 4 * rowScales, alignment));
}

void StageLayout::addPanels(const PanelView &panels) {
  auto add = [&](Pointer data, Expr count, StorageExtent alongK) {
    int64_t length = alongK.divisor;
    int64_t groups = length == wholeAxis || length % kPerStage == 0 ? 1
                     : kPerStage % length == 0 ? kPerStage / length
                                               : kPerStage / length + 2;
    // The first of them may start within a line.
    bool isAligned = alongK.denominator == 1 ||
                     (kPerStage % length == 0 &&
                      groups * alongK.numerator % alongK.denominator == 0);
    int64_t perStage =
        countGroups(groups * alongK.numerator, alongK.denominator) + !isAligned;
    parts.push_back({data, count, perStage, copiedBytes, alongK});
    copiedBytes += matmul.kernel.getColumns() / P::width * perStage *
                   parts.back().getItemBytes();
  };
  add(panels.words.as(matmul.e.i32), panels.storedCount,
      {{}, panels.layout.kPerStep, panels.layout.getStoredWordsPerStep()});
  if (matmul.scaling == MmaMatmul::Scaling::ToResults)
    return;
  for (auto [data, count, alongK] : panels.getParameterPlanes()) {
    alongK.divisor =
        getSegmentLength(wholeAxis, alongK.divisor, matmul.plan.sizeK);
    add(data, count, alongK);
  }
}

Expr StageLayout::findFirstLine(const Part &part, Expr stage) const {
  return KPosition{stage, kPerStage, 0, matmul.e.index(0), 1}.findBlock(
             part.alongK.divisor) *
         part.alongK.numerator / part.alongK.denominator;
}

namespace {

class WarpgroupKernel {
public:
  WarpgroupKernel(GpuSchedule &schedule, const MmaMatmul &matmul)
      : schedule(schedule), gpu(schedule.gpu), e(schedule.e), matmul(matmul),
        layout(matmul), rows(matmul.kernel.getRows()),
        columns(matmul.kernel.getColumns()),
        rowTiles(ceilDiv(matmul.rows, rows)),
        columnTiles(ceilDiv(matmul.columns, columns)) {}

  void emit(CallOffer offer);

private:
  TiledMatrix alignActivations(CallOffer offer);
  std::pair<Queue, Queue> allocateQueues();
  Tile findTile(Expr index) const;
  /// Carries values through the tiles of this block.
  Exprs
  forEachTile(ArrayRef<Expr> initial,
              function_ref<Exprs(const Tile &, Expr isLast, Exprs)> body) const;
  TiledMatrix describePlainWeights(Expr applies) const;
  void copyPlainWeights(const Tile &tile, Expr index, Pointer to,
                        Pointer full) const;
  void load(const Queue &stages) const;
  void multiply(const Queue &stages, const Strips &strips) const;
  void write(const Strips &strips) const;
  void emitBlock(Expr thread);

  /// So many of the last tile's first strips go to the writers. The multipliers
  /// write the rest, having nothing else to do.
  static int64_t countLeftToWriters(const Strips &strips) {
    return std::max<int64_t>(strips.perTile - strips.queue.size, 0);
  }

  GpuSchedule &schedule;
  const GpuTarget &gpu;
  Emitter &e;
  const MmaMatmul &matmul;
  StageLayout layout;
  int64_t rows, columns;
  Expr rowTiles, columnTiles;
  /// Each cluster takes every so many of the jobs, which are a tile a block.
  Expr jobs, clusters;
  Pointer maps;
  Expr block, warp, lane;
};

} // namespace

TiledMatrix WarpgroupKernel::alignActivations(CallOffer offer) {
  Expr lines =
      select(offer.applies, matmul.countLines() * matmul.plan.lhsTerms, 0);
  TiledMatrix matrix{
      matmul.activations, matmul.sizeK,       matmul.lineLength,  lines,
      layout.kPerStage,   rows / clusterSize, /*isSwizzled=*/true};
  if (matmul.plan.isSplit)
    return matrix;
  int64_t unit = 16 / matmul.plan.getOperandBytes();
  Expr stride = ceilDiv(matmul.sizeK, unit) * unit;
  Pointer given = matmul.activations,
          copy = schedule.allocate(
              given.getElementType(),
              select(offer.mayApply, matmul.countLines() * stride, 0));
  Expr needsCopy = ~equal(stride, matmul.sizeK) | ~given.isMultipleOf(16);
  if (matmul.sortsLines)
    needsCopy = e.constant(e.getI1Type(), 1);
  e.when(needsCopy, [&] {
    matmul.copyActivations(schedule, copy, stride, offer.applies);
  });
  matrix.data = Pointer(
      e.wrap(e.createOrFold<arith::SelectOp>(
          needsCopy.get(), copy.getAddress().get(), given.getAddress().get())),
      given.getElementType());
  matrix.stride = stride;
  return matrix;
}

std::pair<Queue, Queue> WarpgroupKernel::allocateQueues() {
  // `ptxas` keeps a byte for the name of the memory.
  int64_t room = gpu.sharedBytes - barrierBytes - alignment - 16,
          stripBytes = Strips::countBytes(matmul);
  // With room for a whole tile's strips, multipliers never wait for writers.
  // Fewer stages than four would have them wait for the loader.
  int64_t wanted = std::max(rows / Strips::rows, writers);
  int64_t stageCount = std::clamp<int64_t>(
      (room - wanted * stripBytes) / layout.bytes,
      std::min<int64_t>((room - writers * stripBytes) / layout.bytes, 4), 12);
  int64_t stripCount =
      std::min(wanted, (room - stageCount * layout.bytes) / stripBytes);
  Pointer shared = schedule.allocateLargeShared(
      barrierBytes + stageCount * layout.bytes + stripCount * stripBytes);
  Pointer barriers = shared.as(e.i64), slots = shared + barrierBytes;
  return {{gpu, barriers, slots, stageCount, layout.bytes},
          {gpu, barriers + 2 * stageCount, slots + stageCount * layout.bytes,
           stripCount, stripBytes}};
}

/// Jobs that run together cover a band of rows, whose activations then stay in
/// the L2 cache with the weights.
Tile WarpgroupKernel::findTile(Expr index) const {
  constexpr int64_t bandTiles = 16;
  Expr across = ceilDiv(columnTiles, clusterSize);
  Exprs place = delinearize(index, {matmul.batches, rowTiles * across});
  Expr firstInBand = e.index(0), within = place[1], height = rowTiles;
  if (rowTiles.getConstant().value_or(INT64_MAX) > bandTiles) {
    firstInBand = within / (across * bandTiles) * bandTiles;
    within = within - firstInBand * across;
    height = min(rowTiles - firstInBand, bandTiles);
  }
  Expr firstRow = (firstInBand + within % height) * rows,
       column = within / height * clusterSize + block % clusterSize;
  return {place[0], firstRow, min(column, columnTiles - 1) * columns,
          select(column < columnTiles,
                 min(matmul.countRows(place[0]) - firstRow, rows), 0)};
}

Exprs WarpgroupKernel::forEachTile(
    ArrayRef<Expr> initial,
    function_ref<Exprs(const Tile &, Expr, Exprs)> body) const {
  return e.loop(block / clusterSize, jobs, clusters, initial,
                [&](Expr job, Exprs values) {
                  return body(findTile(job), job + clusters >= jobs,
                              std::move(values));
                });
}

/// All batches are one matrix, of lines along the last axis.
TiledMatrix WarpgroupKernel::describePlainWeights(Expr applies) const {
  bool kIsLast = matmul.plan.kIsLast;
  Expr length = kIsLast ? matmul.sizeK : matmul.columns;
  Expr lines = product(e, matmul.rhsBatchExtents) *
               (kIsLast ? matmul.columns : matmul.sizeK);
  return {matmul.plainWeights,
          length,
          length,
          select(applies, lines, 0),
          layout.kPerStage,
          kIsLast ? columns : layout.kPerStage,
          /*isSwizzled=*/true};
}

void WarpgroupKernel::copyPlainWeights(const Tile &tile, Expr index, Pointer to,
                                       Pointer full) const {
  Pointer map = GpuSchedule::locateMap(maps, 1);
  Expr k = index * layout.kPerStage, matrix = matmul.findRhsMatrix(tile.batch);
  if (matmul.plan.kIsLast)
    return gpu.startTmaCopy(to, map, k,
                            matrix * matmul.columns + tile.firstColumn, full);
  for (int64_t column = 0; column < columns; column += layout.kPerStage)
    gpu.startTmaCopy(to + column * lineBytes, map, tile.firstColumn + column,
                     matrix * matmul.sizeK + k, full);
}

void WarpgroupKernel::load(const Queue &stages) const {
  Expr rank = block % clusterSize, isLeader = equal(lane, 0);
  int64_t ownRows = rows / clusterSize;
  auto loadTile = [&](const Tile &tile, Expr, const Exprs &first) {
    Expr line =
        matmul.sortsLines
            ? matmul.routes->findStart(tile.batch)
            : matmul.findLine(matmul.getLine(tile.batch, tile.firstRow));
    line = line + rank * ownRows;
    Expr panel = matmul.getPanel(tile.batch, tile.firstColumn);
    auto loadStage = [&](Expr index, const Exprs &turn) {
      SmallVector<std::pair<int64_t, Expr>> rowScales;
      for (int64_t k = 0; matmul.hasLhsBlocks() && k < layout.kPerStage;
           k += layout.kPerRowScale)
        for (int64_t row = 0; row < rows; row += warpSize)
          rowScales.emplace_back(
              k / layout.kPerRowScale * mostTileRows + row,
              matmul.loadLhsScale(
                  matmul.getLine(tile.batch, tile.firstRow + lane + row),
                  {index, layout.kPerStage, k, e.index(0),
                   layout.kPerRowScale}));
      Pointer stage = stages.awaitEmpty(turn[0]),
              full = stages.getFullBarrier(turn[0]);
      e.when(isLeader, [&] {
        for (int64_t term : llvm::seq(matmul.plan.lhsTerms))
          gpu.startTmaCopy(stage + (rank * ownRows + term * rows) * lineBytes,
                           maps, index * layout.kPerStage,
                           line + matmul.countLines() * term, full,
                           clusterSize);
        if (matmul.plainWeights)
          copyPlainWeights(tile, index, stage + layout.weightsOffset, full);
        for (auto [number, part] : llvm::enumerate(layout.parts)) {
          Expr item = layout.findFirstLine(part, index);
          gpu.startTmaCopy(stage + part.offset,
                           GpuSchedule::locateMap(maps, number + 1),
                           item * (part.getItemBytes() / 8), panel, full);
        }
      });
      for (auto [place, scale] : rowScales)
        ((stage + layout.rowScalesOffset).as(e.f32) + lane + place)
            .store(scale);
      gpu.finishLoads(e);
      e.when(isLeader, [&] { gpu.arriveExpecting(full, layout.copiedBytes); });
      return Exprs{stages.advance(turn[0])};
    };
    return e.loop(0, layout.count, 1, first, loadStage);
  };
  Exprs turn = forEachTile(e.constant(e.i32, 0), loadTile);
  // A block must outlive the other's arrivals at its barriers.
  e.loop(0, stages.size, 1, turn, [&](Expr, const Exprs &later) {
    stages.awaitEmpty(later[0]);
    return Exprs{stages.advance(later[0])};
  });
}

void WarpgroupKernel::multiply(const Queue &stages,
                               const Strips &strips) const {
  Multiplier multiplier(layout, stages, warp, lane);
  auto multiplyTile = [&](const Tile &tile, Expr isLast, Exprs turns) {
    SmallVector<ResultScales, 2> scales;
    Exprs rowScales;
    auto loadScales = [&] {
      for (int64_t panel : llvm::seq(multiplier.panels))
        scales.emplace_back(matmul, tile.batch,
                            tile.firstColumn +
                                (warp * multiplier.panels + panel) * P::width +
                                lane / 4 * 2,
                            2);
      for (int64_t row = 0; row < rows; row += warpSize)
        rowScales.push_back(scales[0].loadRowScale(tile.firstRow + lane + row));
    };
    // Two sets of sums leave no registers to keep these in.
    if (!matmul.plan.promotes())
      loadScales();
    Exprs accumulators = multiplier.sumOverK(turns[0]);
    if (matmul.plan.promotes())
      loadScales();
    Expr next = strips.fill(turns[1], warp, accumulators, scales, rowScales);
    e.when(isLast, [&] {
      strips.write(turns[1], tile, warp + countLeftToWriters(strips),
                   strips.perTile, multipliers);
    });
    return Exprs{turns[0], next};
  };
  forEachTile(Exprs(2, e.constant(e.i32, 0)), multiplyTile);
}

void WarpgroupKernel::write(const Strips &strips) const {
  // Writers take turns across tiles too, so none runs a round ahead.
  auto writeTile = [&](const Tile &tile, Expr isLast, const Exprs &state) {
    Expr turn = state[0], first = state[1];
    strips.write(
        turn, tile, first,
        select(isLast, e.index(countLeftToWriters(strips)), strips.perTile),
        writers);
    return Exprs{strips.queue.advance(turn, strips.perTile),
                 (first + (writers - strips.perTile % writers)) % writers};
  };
  forEachTile({e.constant(e.i32, 0), warp - (multipliers + 1)}, writeTile);
}

void WarpgroupKernel::emitBlock(Expr thread) {
  schedule.formClusters(clusterSize);
  std::pair<Queue, Queue> queues = allocateQueues();
  const Queue &stages = queues.first;
  lane = thread % warpSize;
  warp = gpu.shareInWarp(thread / warpSize).toUnsigned(e.i64);
  Strips strips(matmul, queues.second, block, lane);
  e.when(equal(thread, 0), [&] {
    stages.init(1, multipliers * clusterSize);
    strips.queue.init(multipliers, 1);
  });
  gpu.publishToCluster(e);
  // Three warpgroups start with 168 registers a thread.
  int64_t most = matmul.plan.promotes() ? 224 : 208;
  e.when(
      warp < multipliers,
      [&] {
        gpu.setRegisters(e, most, /*isMore=*/true);
        multiply(stages, strips);
      },
      [&] {
        gpu.setRegisters(e, 3 * 168 - 2 * most, /*isMore=*/false);
        e.when(
            equal(warp, multipliers), [&] { load(stages); },
            [&] { write(strips); });
      });
}

void WarpgroupKernel::emit(CallOffer offer) {
  Expr applies = offer.applies;
  jobs = matmul.batches * rowTiles * ceilDiv(columnTiles, clusterSize);
  clusters = min(select(applies, jobs, 0),
                 max(schedule.countMultiprocessors() / clusterSize, 1));
  SmallVector<TiledMatrix, 4> matrices = {alignActivations(offer)};
  if (matmul.plainWeights)
    matrices.push_back(describePlainWeights(applies));
  for (const StageLayout::Part &part : layout.parts) {
    // A tile's line has at most 256 elements, so these are the widest.
    int64_t unit = part.getItemBytes() / 8;
    matrices.push_back({part.data.as(e.i64), part.count * unit,
                        part.count * unit,
                        select(applies, matmul.countPanels(), 0),
                        part.perStage * unit, columns / P::width});
  }
  maps = schedule.encodeTensorMaps(matrices);
  schedule.launch(
      clusters * clusterSize, (multipliers + 1 + writers) * warpSize,
      [&](Expr index, Expr thread) {
        block = index;
        if (matmul.routes)
          jobs = matmul.countBatches() * ceilDiv(columnTiles, clusterSize);
        emitBlock(thread);
      },
      [](Expr, Expr) {});
}

static StringRef findObstacle(const MatmulProblem &problem,
                              const GpuTarget &gpu) {
  MmaPlan plan(problem, gpu, MmaKind::Warpgroup);
  return gpu.hasWarpgroups && findPrefillObstacle(plan).empty() &&
                 plan.operand != ElementKind::F32
             ? StringRef()
             : otherFormats;
}

static StringRef checkTiling(const MatmulProblem &problem, const GpuTarget &gpu,
                             KernelAttr kernel) {
  MmaPlan plan(problem, gpu, MmaKind::Warpgroup);
  return kernel.getRows() * plan.lhsTerms > mostStageLines
             ? "the terms of its rows don't fit in shared memory"
             : checkPrefillTiling(problem, gpu, kernel);
}

static Tiling estimate(const MatmulProblem &problem, const GpuTarget &gpu,
                       int64_t rows) {
  using namespace gpu_costs;
  Tiling best{16, 128, multipliers};
  if (rows <= mostMemoryBoundRows)
    return best;
  MmaPlan plan(problem, gpu, MmaKind::Warpgroup);
  int64_t passes = 0;
  for (int64_t term : llvm::seq(plan.scaledWeightTerms))
    passes += plan.countPartners(term);
  int64_t stages = countGroups(guess(problem.sizeK), plan.getKPerStage());
  bool scalesStages = plan.promotes() && plan.segment != wholeAxis;
  for (int64_t height = 32;
       height <= std::min(mostTileRows, mostStageLines / plan.lhsTerms);
       height += 16) {
    // Two sets of sums leave few registers, and these heights spill.
    if (plan.promotes() && height > mostRoomyRows &&
        (height % 32 != 0 || (height == tallTileRows && scalesStages)))
      continue;
    if (plan.promotes() && plan.getKPerPromotion() < plan.getKPerStage() &&
        height > mostRowsInShortBlocks)
      break;
    int64_t stage = std::max(wgmmaStage + wgmmaRow * height * passes,
                             (plan.isHalf() ? wideChain : byteChain) *
                                     plan.scaledWeightTerms +
                                 chainRowPair * height * passes / 2);
    if (plan.promotes())
      stage += (plan.getKPerStage() / plan.getKPerPromotion() - 1) *
               (promotion + promotionRow * height);
    int64_t across =
        countGroups(guess(problem.columns), clusterSize * best.columns);
    // On average an expert has two thirds of `rows`, and half a tile to spare.
    int64_t jobs =
        problem.experts
            ? std::max(across * (4 * rows + 3 * height) / (6 * height), across)
            : across * countGroups(rows, height);
    int64_t waves = countGroups(jobs, gpu.multiprocessors / clusterSize);
    int64_t finishing =
        wgmmaTile + wgmmaTileRow * height +
        (scalesStages && height > tallTileRows ? tallScaledTile : 0);
    double cost =
        double(waves) * double(stages * stage + finishing) + wgmmaLaunch;
    if (cost < best.cost)
      std::tie(best.cost, best.rows) = std::pair(cost, height);
  }
  return best;
}

/// The copy engine needs aligned lines. In [K, N], a stage past the end of K
/// would also have the next batch's lines, where a NaN may be.
static Expr accepts(GpuSchedule &schedule, StorageMatmulOp op,
                    KernelAttr kernel) {
  MmaMatmul matmul(schedule, op, kernel, /*isStaged=*/true);
  Expr areAligned = matmul.areWeightsAligned();
  return matmul.plan.kIsLast || matmul.rhsBatchExtents.empty()
             ? areAligned
             : areAligned & equal(matmul.sizeK % matmul.plan.getKPerStage(), 0);
}

static void emit(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 CallOffer offer) {
  MmaMatmul matmul(schedule, op, kernel, /*isStaged=*/true, MmaKind::Warpgroup);
  matmul.splitActivations(schedule, op, offer);
  WarpgroupKernel(schedule, matmul).emit(offer);
}

const GpuFamily qnt::warpgroupFamily = {
    {"warpgroup", "wgmma", findObstacle, estimate, checkTiling, quantizesRows,
     /*mayLeaveRows=*/
     [](const MatmulProblem &problem) { return !problem.rhs; }},
    emit,
    accepts};
