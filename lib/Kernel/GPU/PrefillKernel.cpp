//===- PrefillKernel.cpp - Matmul on tensor cores for many rows -----------===//
//
// One kernel copies the activations into the order that the weights decode in.
// In the next, a block's warps split its columns, and share those activations
// through a ring of stages. Each warp loads its own weights into registers, and
// decodes them there. It serves `f32`, and the chips that have no `wgmma`.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Families.h"
#include "TileWriter.h"
#include "WarpColumns.h"

using namespace mlir;
using namespace mlir::qnt;

using Scaling = MmaMatmul::Scaling;

static constexpr int64_t warps = 8, threads = warps * warpSize;

namespace {

/// The activations as shared memory will hold them. For each tile of rows and
/// each stage, a row is one line, whose chunks are swizzled.
struct Stages {
  Stages(GpuSchedule &schedule, const MmaMatmul &matmul, CallOffer offer);

  Pointer locate(Expr tile, Expr stage) const {
    return lines + (tile * count + stage) * bytes;
  }
  Pointer locateScales(Pointer stage) const {
    return (stage + rows * lineBytes).as(stage.getAddress().getEmitter().f32);
  }

  /// Scales that change along K follow the lines, and keep them aligned.
  bool hasScales;
  int64_t rows, bytes;
  Expr count, tilesPerBatch, tiles;
  Pointer lines;
};

/// Brings stages into a ring in shared memory, ahead of their use.
class Ring {
public:
  Ring(GpuSchedule &schedule, const Stages &stages, Expr tile, Expr thread,
       int64_t bytes);

  Pointer acquire(Expr stage) const;

  Pointer slots;

private:
  Pointer locate(Expr stage) const {
    return slots + stage.to(e.i32) % size * stages.bytes;
  }
  void start(Expr stage) const;

  GpuSchedule &schedule;
  const GpuTarget &gpu;
  Emitter &e;
  const Stages &stages;
  Expr tile, thread;
  int64_t size;
};

class PrefillWarp {
public:
  PrefillWarp(const MmaMatmul &matmul, const Stages &stages, const Ring &ring,
              const WarpColumns &columns, Expr tile, Expr thread);

  Exprs sumOverK() const {
    return matmul.plan.promotes() ? accumulateByStage() : accumulate();
  }

private:
  KPosition locate(Expr stage, int64_t step) const;
  Exprs load(Expr stage) const;
  Exprs decode(ArrayRef<Expr> loaded) const;
  void multiply(ArrayRef<Expr> weights, Pointer lines,
                MutableArrayRef<Expr> accumulators) const;
  Exprs accumulate() const;
  Exprs accumulateByStage() const;

  const WarpColumns &columns;
  const MmaMatmul &matmul;
  const GpuTarget &gpu;
  Emitter &e;
  const Stages &stages;
  const Ring &ring;
  Expr tile, lane;
  int64_t steps;
  /// How many steps share the weights' parameters. Zero if none are loaded.
  int64_t sharing = 0;
};

} // namespace

Stages::Stages(GpuSchedule &schedule, const MmaMatmul &matmul, CallOffer offer)
    : hasScales(matmul.hasLhsBlocks()), rows(matmul.kernel.getRows()),
      bytes((rows + 8 * hasScales) * lineBytes),
      count(ceilDiv(matmul.sizeK, matmul.plan.getKPerStage())),
      tilesPerBatch(ceilDiv(matmul.rows, rows)),
      tiles(select(offer.applies, matmul.batches * tilesPerBatch, 0)),
      lines(schedule
                .allocate(
                    matmul.e.i8,
                    select(offer.mayApply,
                           matmul.batches * tilesPerBatch * (count * bytes), 0))
                .aligned()) {
  Emitter &e = matmul.e;
  const MmaPlan &plan = matmul.plan;
  // Four threads read a step's spans. Chunk c has word c of each of them.
  int64_t steps = plan.getKPerStage() / plan.getKPerStep(), spans = 4 * steps;
  constexpr int64_t stagesAtOnce = 4;
  Exprs counts = {tiles, ceilDiv(count, stagesAtOnce), e.index(rows),
                  e.index(spans)};
  Expr items = product(e, counts);
  auto copy = [&](Expr item) {
    Exprs at = delinearize(item, counts);
    Expr tile = at[0], row = at[2], span = at[3];
    Exprs place = delinearize(tile, {matmul.batches, tilesPerBatch});
    Exprs line = matmul.getLine(place[0], place[1] * rows + row);
    auto locateSpan = [&](int64_t later) {
      return KPosition{min(at[1] * stagesAtOnce + later, count - 1),
                       plan.getKPerStage(), 0, span * plan.span,
                       plan.getKPerStage()};
    };
    auto loadAll = [&](bool isAligned) {
      Exprs loaded;
      for (int64_t later : llvm::seq(stagesAtOnce))
        loaded.push_back(
            matmul.loadActivations(line, locateSpan(later), isAligned));
      return loaded;
    };
    Exprs loaded = e.chooseAll(
        matmul.areAligned(), [&] { return loadAll(true); },
        [&] { return loadAll(false); });
    for (int64_t later : llvm::seq(stagesAtOnce)) {
      KPosition position = locateSpan(later);
      Exprs words = matmul.arrange(loaded[later]);
      Pointer stage = locate(tile, position.index);
      Expr firstChunk = span / 4 * words.size();
      if (words.size() == 2) {
        for (auto [index, word] : llvm::enumerate(words))
          ((stage + swizzle(row, firstChunk + index)).as(e.i32) + span % 4)
              .store(word);
      } else {
        for (size_t first = 0; first < words.size(); first += 4)
          (stage + swizzle(row, firstChunk + span % 4 + first))
              .as(e.i32)
              .store(concat(matmul.gpu.transposeInQuad(
                  ArrayRef(words).slice(first, 4), span)));
      }
      if (hasScales)
        e.when(equal(span, 0), [&] {
          (locateScales(stage) + row)
              .store(matmul.loadLhsScale(line, position));
        });
    }
  };
  // The items fill whole warps.
  schedule.launch(ceilDiv(items, threads), threads,
                  [&](Expr block, Expr thread) {
                    Expr item = block * threads + thread;
                    e.when(item < items, [&] { copy(item); });
                  });
}

Ring::Ring(GpuSchedule &schedule, const Stages &stages, Expr tile, Expr thread,
           int64_t bytes)
    : schedule(schedule), gpu(schedule.gpu), e(schedule.e), stages(stages),
      tile(tile), thread(thread),
      size(std::min<int64_t>(bytes / stages.bytes, 8)) {
  slots = schedule.allocateLargeShared(bytes);
  e.loop(0, size - 1, 1, [&](Expr stage) { start(stage); });
}

void Ring::start(Expr stage) const {
  Pointer from = stages.locate(tile, stage), to = locate(stage);
  for (int64_t first = 0; first < stages.bytes; first += threads * chunkBytes) {
    Expr at = thread * chunkBytes + first;
    e.when((stage < stages.count) & (at < stages.bytes),
           [&] { gpu.startCopy(to + at, from + at); });
  }
  gpu.endCopyGroup(e);
}

Pointer Ring::acquire(Expr stage) const {
  gpu.waitForCopies(e, size - 2);
  schedule.barrier();
  start(stage + (size - 1));
  return locate(stage);
}

PrefillWarp::PrefillWarp(const MmaMatmul &matmul, const Stages &stages,
                         const Ring &ring, const WarpColumns &columns,
                         Expr tile, Expr thread)
    : columns(columns), matmul(matmul), gpu(matmul.gpu), e(matmul.e),
      stages(stages), ring(ring), tile(tile), lane(thread % warpSize),
      steps(matmul.plan.getKPerStage() / matmul.plan.getKPerStep()) {
  int64_t block = matmul.kPerBlock;
  if (matmul.scaling == Scaling::ToWeights)
    sharing = block == wholeAxis || block % matmul.plan.getKPerStage() == 0
                  ? steps
                  : 1;
}

KPosition PrefillWarp::locate(Expr stage, int64_t step) const {
  return columns.locate(min(stage, stages.count - 1),
                        matmul.plan.getKPerStage(),
                        step * matmul.plan.getKPerStep());
}

/// The words of each step, and then any parameters.
Exprs PrefillWarp::load(Expr stage) const {
  Exprs loaded;
  for (int64_t step : llvm::seq(steps))
    loaded.append(columns.loadWords(locate(stage, step)));
  for (int64_t step = 0; sharing && step < steps; step += sharing)
    loaded.append(columns.loadParameters(locate(stage, step)));
  return loaded;
}

/// The operands go by tile.
Exprs PrefillWarp::decode(ArrayRef<Expr> loaded) const {
  size_t perBlock = sharing ? matmul.panels->countParameters() : 0;
  ArrayRef<Expr> stored =
      loaded.take_back(sharing ? steps / sharing * perBlock : 0);
  size_t perStep = (loaded.size() - stored.size()) / steps;
  SmallVector<SmallVector<Parameters>, 4> prepared(steps);
  for (int64_t step = 0; sharing && step < steps; ++step)
    prepared[step] = step % sharing ? prepared[step - 1]
                                    : columns.prepare(stored.slice(
                                          step / sharing * perBlock, perBlock));
  Exprs operands;
  for (int64_t own : llvm::seq(columns.tiles))
    for (int64_t step : llvm::seq(steps))
      operands.append(columns.decode(loaded.slice(step * perStep, perStep),
                                     prepared[step], own));
  return operands;
}

void PrefillWarp::multiply(ArrayRef<Expr> weights, Pointer lines,
                           MutableArrayRef<Expr> accumulators) const {
  constexpr size_t perTile = 2 * chunks;
  SmallVector<Exprs> tiles;
  for (size_t first = 0; first < weights.size(); first += perTile)
    tiles.emplace_back(weights.slice(first, perTile));
  auto rows = int64_t(2 * accumulators.size() / tiles.size());
  size_t atOnce = matmul.plan.operand == ElementKind::F32 ? 2 : 1;
  for (int64_t half : {0, 1}) {
    Pointer first = lines + swizzle(lane % 8, lane / 8 + 4 * half);
    for (int64_t row = 0; row < rows; row += 8) {
      Exprs words = gpu.ldmatrix(first + row * lineBytes);
      for (size_t product = 0; product < 2; product += atOnce)
        for (auto [own, operands] : llvm::enumerate(tiles))
          gpu.mmaSync(
              matmul.plan.operand,
              ArrayRef(operands).slice(4 * (2 * half + product), 4 * atOnce),
              ArrayRef(words).slice(2 * product, 2 * atOnce),
              accumulators.slice((own * rows + row) / 2, 4));
    }
  }
}

/// While one stage is multiplied, the next is decoded and later ones are
/// loaded.
Exprs PrefillWarp::accumulate() const {
  size_t count = columns.tiles * stages.rows / 2;
  Exprs first = load(e.index(0)), later = load(e.index(1));
  Exprs state(count, e.constant(matmul.getAccumulatorType(), 0)),
      decoded = decode(first);
  state.append(decoded);
  state.append(later);
  auto advance = [&](Expr stage, const Exprs &before) {
    Exprs accumulators(before.begin(), before.begin() + count);
    ArrayRef<Expr> loaded = ArrayRef(before).take_back(later.size());
    multiply(ArrayRef(before).slice(count, decoded.size()), ring.acquire(stage),
             accumulators);
    accumulators.append(decode(loaded));
    accumulators.append(load(stage + 2));
    return accumulators;
  };
  // Operands and loads take turns in sets of registers, since a move would have
  // to wait for memory.
  constexpr int64_t unrolled = 2;
  Expr turns = stages.count / unrolled;
  state = e.loop(0, turns, 1, state, [&](Expr turn, Exprs values) {
    for (int64_t stage : llvm::seq(unrolled))
      values = advance(turn * unrolled + stage, values);
    return values;
  });
  auto takeSums = [&](Exprs values) {
    values.truncate(count);
    return values;
  };
  return e.chooseAll(
      turns * unrolled < stages.count,
      [&] { return takeSums(advance(turns * unrolled, state)); },
      [&] { return takeSums(state); });
}

/// Totals and sums must fit in the registers together, so a tall tile goes in
/// halves, and nothing is decoded ahead.
Exprs PrefillWarp::accumulateByStage() const {
  int64_t count = columns.tiles * stages.rows / 2;
  int64_t rows = count > 64 ? stages.rows / 2 : stages.rows;
  auto loadScales = [&](Expr stage) {
    return matmul.scaling == Scaling::ToPartialSums
               ? columns.loadParameters(locate(stage, 0))
               : Exprs();
  };
  Exprs state(count, e.constant(e.f32, 0)), words = load(e.index(0));
  state.append(words);
  state.append(loadScales(e.index(0)));
  auto advance = [&](Expr stage, const Exprs &before) {
    Exprs totals(before.begin(), before.begin() + count);
    Exprs operands = decode(ArrayRef(before).slice(count, words.size()));
    SmallVector<Parameters> scales =
        columns.prepare(ArrayRef(before).drop_front(count + words.size()));
    Exprs next = load(stage + 1);
    next.append(loadScales(stage + 1));
    Pointer lines = ring.acquire(stage);
    for (int64_t first = 0; first < stages.rows; first += rows) {
      Exprs accumulators(columns.tiles * rows / 2,
                         e.constant(matmul.getAccumulatorType(), 0)),
          rowScales;
      multiply(operands, lines + first * lineBytes, accumulators);
      for (int64_t row = first; stages.hasScales && row < first + rows;
           row += 8)
        rowScales.push_back(
            (stages.locateScales(lines) + columns.span * 2 + row).load(2));
      for (int64_t own : llvm::seq(columns.tiles))
        matmul.promote(ArrayRef(accumulators).slice(own * rows / 2, rows / 2),
                       scales.empty() ? scales
                                      : ArrayRef(scales).slice(2 * own, 2),
                       rowScales,
                       MutableArrayRef(totals).drop_front(
                           (own * stages.rows + first) / 2));
    }
    totals.append(next);
    return totals;
  };
  state = e.loop(0, stages.count, 1, state, advance);
  state.truncate(count);
  return state;
}

static void emit(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 CallOffer offer) {
  MmaMatmul matmul(schedule, op, kernel, /*isStaged=*/true);
  Stages stages(schedule, matmul, offer);
  int64_t columns = matmul.kernel.getColumns(),
          stride = columns + MmaPlan::rowPadding;
  // The ring takes the memory that the sums do at the end.
  int64_t bytes =
      std::max(4 * stages.rows * stride,
               std::min(6 * stages.bytes, schedule.gpu.sharedBytes - 2048));
  // Tiles that share weights are neighbors, and so find them in the L2 cache.
  Exprs counts = {matmul.batches, ceilDiv(matmul.columns, columns),
                  stages.tilesPerBatch};
  auto emitTile = [&](const Exprs &at, Expr thread) {
    schedule.fitBlocksOnMultiprocessor(matmul.kernel.getSteps());
    Expr tile = at[0] * stages.tilesPerBatch + at[2],
         own = thread / warpSize * (columns / warps);
    Ring ring(schedule, stages, tile, thread, bytes);
    std::unique_ptr<WarpColumns> weights =
        WarpColumns::create(matmul, at[0], at[1] * columns + own,
                            columns / warps, thread % warpSize);
    Exprs accumulators =
        PrefillWarp(matmul, stages, ring, *weights, tile, thread).sumOverK();
    TileWriter writer(matmul, at[0], at[2] * stages.rows, at[1] * columns,
                      thread);
    Pointer shared = ring.slots.as(accumulators[0].getElementType());
    schedule.barrier();
    weights->storeAccumulators(accumulators, shared + own, stride, stages.rows);
    schedule.barrier();
    writer.write(shared, 1, stride);
  };
  auto emitBlock = [&](Expr block, Expr thread) {
    Exprs at = delinearize(block, counts);
    matmul.ifUsed(at[0], at[2] * stages.rows, [&] { emitTile(at, thread); });
  };
  schedule.launch(select(offer.applies, product(schedule.e, counts), 0),
                  threads, emitBlock, [](Expr, Expr) {});
}

static Expr accepts(GpuSchedule &schedule, StorageMatmulOp op,
                    KernelAttr kernel) {
  return MmaMatmul(schedule, op, kernel, /*isStaged=*/true).areWeightsAligned();
}

static StringRef findObstacle(const MatmulProblem &problem,
                              const GpuTarget &gpu) {
  MmaPlan plan(problem, gpu);
  return plan.isSplit ? otherFormats : findPrefillObstacle(plan);
}

static Tiling estimate(const MatmulProblem &problem, const GpuTarget &gpu,
                       int64_t rows) {
  using namespace gpu_costs;
  Tiling best{16, 128, warps};
  if (rows <= mostMemoryBoundRows ||
      warpgroupFamily.findObstacle(problem, gpu).empty())
    return best;
  MmaPlan plan(problem, gpu);
  // Each warp splits the activations of `f32` for itself, which wider tiles do
  // half as often.
  if (plan.operand == ElementKind::F32 && guess(problem.columns) > best.columns)
    best.columns *= 2;
  // The registers bound it.
  int64_t tallest = plan.promotes() || best.columns > 128 ? 64 : 128;
  int64_t stages = countGroups(guess(problem.sizeK), plan.getKPerStage());
  int64_t weightBytes =
      best.columns * plan.getKPerStage() * plan.weightBits / 8;
  for (int64_t height = 32; height <= tallest; height += 32) {
    if (MmaPlan::countSharedBytes(height, best.columns, 1) > gpu.sharedBytes)
      break;
    // The tensor cores, the L2 cache, or half of the warps' turn at multiplying
    // and then decoding.
    int64_t multiplying =
        height * best.columns / mmaOutputsPerCycle *
        (plan.operand == ElementKind::F32 ? splitProducts : 1);
    int64_t stage = std::max(
        {multiplying, (height * lineBytes + weightBytes) / l2BytesPerCycle,
         multiplying / 2 + prefillDecoding});
    int64_t waves =
        countGroups(countGroups(rows, height) *
                        countGroups(guess(problem.columns), best.columns),
                    gpu.multiprocessors);
    double cost = double(waves) *
                  double(stages * stage + prefillTile + prefillRow * height);
    if (cost < best.cost)
      std::tie(best.cost, best.rows) = std::pair(cost, height);
  }
  return best;
}

const GpuFamily qnt::prefillFamily = {
    {"prefill", "tensor-core prefill", findObstacle, estimate,
     checkPrefillTiling, quantizesRows,
     /*mayLeaveRows=*/
     [](const MatmulProblem &problem) { return !problem.rhs; }},
    emit,
    accepts};
