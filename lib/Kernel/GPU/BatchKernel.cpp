//===- BatchKernel.cpp - Matmul on tensor cores for few rows --------------===//
//
// A block owns a tile of outputs, and its warps split K. Both sides go from
// global memory straight into registers, where the weights are decoded. Sums
// meet in shared memory in a fixed order, without atomics.
//
//===----------------------------------------------------------------------===//

#include "BatchTiling.h"
#include "Costs.h"
#include "Families.h"
#include "TileWriter.h"
#include "WarpSums.h"

using namespace mlir;
using namespace mlir::qnt;

/// Warps take stretches of K in turns.
static Exprs sumOverK(const MmaMatmul &matmul, const WarpColumns &columns,
                      const WarpSums &sums, Expr warp) {
  Emitter &e = matmul.e;
  int64_t kPerFold = matmul.plan.getKPerFold(matmul.kernel.getRows());
  auto sweep = [&](int64_t steps, bool isAligned) {
    return e.loop(warp, ceilDiv(matmul.sizeK, steps * kPerFold),
                  matmul.kernel.getWarps(), sums.getEmpty(),
                  [&](Expr index, Exprs totals) {
                    return sums.add(index, steps, isAligned, std::move(totals));
                  });
  };
  return sums.finish(e.chooseAll(
      matmul.areAligned() & columns.areAligned(),
      [&] { return sweep(matmul.kernel.getSteps(), /*isAligned=*/true); },
      [&] { return sweep(1, /*isAligned=*/false); }));
}

template <MmaKind Kind>
static void emit(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 CallOffer offer) {
  MmaMatmul matmul(schedule, op, kernel, /*isStaged=*/false, Kind);
  matmul.splitActivations(schedule, op, offer);
  matmul.padActivations(schedule, offer);
  Emitter &e = schedule.e;
  int64_t rows = matmul.kernel.getRows(), columns = matmul.kernel.getColumns();
  int64_t warps = matmul.kernel.getWarps(),
          stride = columns + MmaPlan::rowPadding;
  // Tiles that share weights are neighbors, and so find them in the L2 cache.
  Exprs counts = {matmul.batches, ceilDiv(matmul.columns, columns),
                  ceilDiv(matmul.rows, rows)};
  auto emitTile = [&](Expr block, Expr thread) {
    // Left alone, `ptxas` takes registers that other warps could hide latency
    // in.
    int64_t registers =
        matmul.plan.countRegisters(rows, columns, matmul.kernel.getSteps());
    schedule.fitBlocksOnMultiprocessor(
        std::max<int64_t>(GpuTarget::countResidentWarps(registers) / warps, 1));
    matmul.loadLastSpan();
    Exprs at = delinearize(block, counts);
    TileWriter writer(matmul, at[0], at[2] * rows, at[1] * columns, thread);
    int64_t tableBytes =
        matmul.fragments ? matmul.fragments->countSharedTableBytes() : 0;
    Pointer shared = schedule.allocateLargeShared(
        std::max(tableBytes, 4 * warps * rows * stride));
    std::unique_ptr<WarpColumns> weights = WarpColumns::create(
        matmul, at[0], at[1] * columns, columns, thread % warpSize);
    std::unique_ptr<WarpSums> sums =
        WarpSums::create(matmul, *weights, at[0], at[2] * rows);
    if (tableBytes) {
      weights->shareTable(shared, thread, warps * warpSize);
      schedule.barrier();
    }
    Exprs accumulators = sumOverK(matmul, *weights, *sums, thread / warpSize);
    // The sums take the table's place.
    if (tableBytes)
      schedule.barrier();
    shared = shared.as(accumulators[0].getElementType());
    weights->storeAccumulators(accumulators,
                               shared + thread / warpSize * (rows * stride),
                               stride, rows);
    schedule.barrier();
    writer.write(shared, warps, stride);
  };
  bool checks = matmul.routes && !matmul.routes->haveTable();
  Pointer fault = checks ? schedule.getFault() : Pointer();
  auto emitBlock = [&](Expr block, Expr thread) {
    Exprs at = delinearize(block, counts);
    if (checks)
      e.when(equal(at[1] + thread, 0),
             [&] { matmul.routes->check(at[0], fault); });
    matmul.ifUsed(at[0], at[2] * rows, [&] { emitTile(block, thread); });
  };
  auto prefetch = [&](Expr block, Expr thread) {
    constexpr int64_t mostWords = 64, wordBytes = 4 * PanelLayout::width;
    Exprs at = delinearize(block, counts);
    Expr column = thread / warpSize * PanelLayout::width;
    e.when(column < columns, [&] {
      Expr panel = matmul.getPanel(at[0], at[1] * columns + column);
      schedule.gpu.prefetch(matmul.panels->locateWords(panel, 0, e.index(0)),
                            min(matmul.panels->storedCount, mostWords) *
                                wordBytes,
                            thread % warpSize);
    });
  };
  schedule.launch(select(offer.applies, product(e, counts), 0),
                  warps * warpSize, emitBlock, [&](Expr block, Expr thread) {
                    if (matmul.panels)
                      prefetch(block, thread);
                  });
}

static StringRef findObstacle(const MatmulProblem &problem,
                              const GpuTarget &gpu) {
  return MmaPlan(problem, gpu).reason;
}

const GpuFamily qnt::batchFamily = {{"batch", "tensor-core batch", findObstacle,
                                     tileBatch, checkBatchTiling,
                                     quantizesRows},
                                    emit<MmaKind::Warp>};

static StringRef findScaledObstacle(const MatmulProblem &problem,
                                    const GpuTarget &gpu) {
  return problem.rhs && MmaPlan(problem, gpu, MmaKind::Scaled).reason.empty()
             ? StringRef()
             : otherFormats;
}

/// Other chips run it only by a given plan, through the generic form of
/// `mmaScaled`.
static Tiling estimateScaled(const MatmulProblem &, const GpuTarget &gpu,
                             int64_t rows) {
  bool areFew = rows <= gpu_costs::mostMemoryBoundRows;
  return {std::min<int64_t>(rows, 64), areFew ? 32 : 64, areFew ? 8 : 4, 1,
          gpu.scalesBlocks ? 0 : INFINITY};
}

static StringRef checkScaledTiling(const MatmulProblem &problem,
                                   const GpuTarget &gpu, KernelAttr kernel) {
  return kernel.getSteps() == 1 ? checkBatchTiling(problem, gpu, kernel)
                                : "expected 1 step";
}

const GpuFamily qnt::scaledFamily = {{"scaled", "block-scaled tensor-core",
                                      findScaledObstacle, estimateScaled,
                                      checkScaledTiling, quantizesRows},
                                     emit<MmaKind::Scaled>};
