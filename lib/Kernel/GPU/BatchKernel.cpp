//===- BatchKernel.cpp - Matmul on tensor cores for few rows --------------===//
//
// A block owns a tile of outputs, and its warps split K. Both sides go from
// global memory straight into registers, where the weights are decoded. Sums
// meet in shared memory in a fixed order, without atomics.
//
//===----------------------------------------------------------------------===//

#include "BatchTiling.h"
#include "Families.h"
#include "TileWriter.h"
#include "WarpColumns.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

using Scaling = MmaMatmul::Scaling;

namespace {

/// One step along K, as a thread has loaded it.
struct Step {
  Exprs words;
  /// For each eight rows.
  Exprs activations;
  /// Only where they change: the weights' parameters, and the scales of this
  /// thread's two rows of each eight.
  Exprs parameters, lhsScales;
};

class BatchWarp {
public:
  BatchWarp(const MmaMatmul &matmul, const WarpColumns &columns, Expr batch,
            Expr firstRow, Expr thread);

  Exprs sumOverK() const;

private:
  Step load(const KPosition &at, bool isAligned, bool hasParameters) const;
  void add(ArrayRef<Step> steps, MutableArrayRef<Expr> totals) const;
  Exprs sweep(int64_t steps, bool isAligned) const;

  const MmaMatmul &matmul;
  const WarpColumns &columns;
  Emitter &e;
  Expr warp;
  int64_t rowGroups;
  /// The rows whose activations this thread loads, and whose sums it holds.
  SmallVector<Exprs> loadedLines, summedLines;
};

} // namespace

BatchWarp::BatchWarp(const MmaMatmul &matmul, const WarpColumns &columns,
                     Expr batch, Expr firstRow, Expr thread)
    : matmul(matmul), columns(columns), e(matmul.e), warp(thread / warpSize),
      rowGroups(llvm::divideCeilSigned(matmul.kernel.getRows(), 8)) {
  for (int64_t eight : llvm::seq(rowGroups)) {
    Expr first = firstRow + 8 * eight;
    loadedLines.push_back(matmul.getLine(batch, first + columns.row));
    for (int64_t second : {0, 1})
      summedLines.push_back(
          matmul.getLine(batch, first + columns.span * 2 + second));
  }
}

Step BatchWarp::load(const KPosition &at, bool isAligned,
                     bool hasParameters) const {
  Step step{columns.loadWords(at, isAligned), {}, {}, {}};
  if (hasParameters) {
    step.parameters = columns.loadParameters(at);
    for (const Exprs &line :
         ArrayRef(summedLines)
             .take_front(matmul.hasLhsBlocks() ? summedLines.size() : 0))
      step.lhsScales.push_back(matmul.loadLhsScale(line, at));
  }
  for (const Exprs &line : loadedLines)
    step.activations.push_back(matmul.loadActivations(line, at, isAligned));
  return step;
}

/// The steps have the parameters of the first.
void BatchWarp::add(ArrayRef<Step> steps, MutableArrayRef<Expr> totals) const {
  bool scalesSums = matmul.scaling == Scaling::ToPartialSums;
  SmallVector<Parameters> prepared = columns.prepare(steps[0].parameters);
  SmallVector<Exprs> arranged(rowGroups);
  for (const Step &step : steps)
    for (auto [words, loaded] : llvm::zip(arranged, step.activations))
      words.append(matmul.arrange(loaded));
  auto multiply = [&](ArrayRef<Expr> weights,
                      MutableArrayRef<Expr> accumulators) {
    for (size_t product : llvm::seq(weights.size() / 4))
      for (auto [eight, words] : llvm::enumerate(arranged))
        matmul.gpu.mmaSync(matmul.plan.operand, weights.slice(4 * product, 4),
                           ArrayRef(words).slice(2 * product, 2),
                           accumulators.slice(4 * eight, 4));
  };
  Expr nothing = e.constant(matmul.getAccumulatorType(), 0);
  // Zeros are multiplied by the sums of the activations.
  Exprs plainSums(4 * rowGroups, nothing);
  if (scalesSums && matmul.hasZeros())
    multiply(Exprs(2 * arranged[0].size(), matmul.fragments->getOnes()),
             plainSums);

  for (int64_t tile : llvm::seq(columns.tiles)) {
    Exprs weights, accumulators(4 * rowGroups, nothing);
    for (const Step &step : steps)
      weights.append(columns.decode(step.words, prepared, tile));
    MutableArrayRef<Expr> own =
        totals.slice(tile * accumulators.size(), accumulators.size());
    multiply(weights, scalesSums ? accumulators : own);
    for (size_t i = 0; scalesSums && i < accumulators.size(); ++i) {
      auto [scale, zero, unused] = prepared[2 * tile + i / 2 % 2];
      if (matmul.hasLhsBlocks())
        scale = scale * steps[0].lhsScales[i / 4 * 2 + i % 2];
      own[i] = fma(accumulators[i].to(e.f32), scale, own[i]);
      if (zero)
        own[i] = fma(plainSums[i / 4 * 4 + i % 2], zero, own[i]);
    }
  }
}

/// Warps take stretches of so many steps in turns.
Exprs BatchWarp::sweep(int64_t steps, bool isAligned) const {
  const MmaPlan &plan = matmul.plan;
  int64_t kPerStep = plan.getKPerStep(), length = steps * kPerStep;
  int64_t sharing = plan.segment == wholeAxis ? steps
                    : plan.segment % kPerStep == 0
                        ? std::gcd(steps, plan.segment / kPerStep)
                        : 1;
  Type type = matmul.scaling == Scaling::ToResults ? matmul.getAccumulatorType()
                                                   : e.f32;
  auto addStretch = [&](Expr index, Exprs totals) {
    // Memory's latency is hidden by starting all loads before using any.
    SmallVector<Step, 0> loaded;
    for (int64_t step : llvm::seq(steps))
      loaded.push_back(
          load(columns.locate(index, length, step * kPerStep), isAligned,
               matmul.scaling != Scaling::ToResults && step % sharing == 0));
    matmul.gpu.finishLoads(e);
    for (int64_t first = 0; first < steps; first += sharing)
      add(ArrayRef(loaded).slice(first, sharing), totals);
    return totals;
  };
  return e.loop(warp, ceilDiv(matmul.sizeK, length), matmul.kernel.getWarps(),
                Exprs(4 * rowGroups * columns.tiles, e.constant(type, 0)),
                addStretch);
}

Exprs BatchWarp::sumOverK() const {
  return e.chooseAll(
      matmul.areAligned() & columns.areAligned(),
      [&] { return sweep(matmul.kernel.getSteps(), /*isAligned=*/true); },
      [&] { return sweep(1, /*isAligned=*/false); });
}

static void emit(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 CallOffer offer) {
  MmaMatmul matmul(schedule, op, kernel, /*isStaged=*/false);
  matmul.padActivations(schedule, offer);
  Emitter &e = schedule.e;
  int64_t rows = matmul.kernel.getRows(), columns = matmul.kernel.getColumns();
  int64_t warps = matmul.kernel.getWarps(),
          stride = columns + MmaPlan::rowPadding;
  // Tiles that share weights are neighbors, and so find them in the L2 cache.
  Exprs counts = {matmul.batches, ceilDiv(matmul.columns, columns),
                  ceilDiv(matmul.rows, rows)};
  auto emitBlock = [&](Expr block, Expr thread) {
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
    BatchWarp warp(matmul, *weights, at[0], at[2] * rows, thread);
    if (tableBytes) {
      weights->shareTable(shared, thread, warps * warpSize);
      schedule.barrier();
    }
    Exprs accumulators = matmul.plan.countFoldedSteps(rows) > 1
                             ? sumFolded(matmul, *weights, at[0], at[2] * rows,
                                         thread / warpSize, warps)
                             : warp.sumOverK();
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
  // Asking for weights ahead of their loads only slows those.
  schedule.launch(select(offer.applies, product(e, counts), 0),
                  warps * warpSize, emitBlock, /*prefetch=*/[](Expr, Expr) {});
}

static StringRef findObstacle(const MatmulProblem &problem,
                              const GpuTarget &gpu) {
  return MmaPlan(problem, gpu).reason;
}

const GpuFamily qnt::batchFamily = {
    {"batch", "tensor-core batch", findObstacle, tileBatch, checkBatchTiling},
    emit};
