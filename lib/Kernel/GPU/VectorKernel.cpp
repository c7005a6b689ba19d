//===- VectorKernel.cpp - Ternary matmul that streams the weights once ----===//
//
// A block owns a tile of outputs, and its threads split K. A thread takes one
// word of four neighboring columns in a 16-byte load, so a warp reads 512
// contiguous bytes. Sums meet through shuffles and shared memory in a fixed
// order, without atomics.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Families.h"
#include "Kernel/Ops/Matmul/Matmul.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

static constexpr int64_t quad = 4, quadsPerPanel = P::width / quad;
static constexpr int64_t codeBits = 2, kPerWord = 16;

namespace {

/// One word's worth of K, as one thread has loaded it.
struct WordStep {
  Expr segment;
  /// Four words for each panel.
  Exprs weights;
  /// Sixteen for each row.
  Exprs activations;
};

/// A thread's sums go by row, then by panel, then by column of its quad.
class VectorKernel {
public:
  VectorKernel(GpuSchedule &schedule, const Matmul &matmul)
      : schedule(schedule), gpu(schedule.gpu), e(schedule.e), matmul(matmul),
        segments(matmul.segments), areIntegers(matmul.lhs.areIntegers()),
        tileRows(matmul.kernel.getRows()),
        tilePanels(
            llvm::divideCeilSigned(matmul.kernel.getColumns(), P::width)),
        threads(matmul.kernel.getWarps() * warpSize),
        outputs(tileRows * tilePanels * quad),
        sliceGroups(outputs <= 8 ? 4 : 1) {}

  void emit(Expr applies);

private:
  Exprs getLine(Operand row) const;
  Expr getLhsScale(Operand row, Expr block) const {
    return matmul.lhs.getScale(getLine(row), block);
  }
  Expr loadRhsScales(Expr column, int64_t lanes, Expr segment) const;
  WordStep load(const Activations &lhs, Expr segment, Expr slot, Expr isValid,
                bool isAligned) const;

  Exprs getEmptySums() const;
  void addIntegers(const WordStep &step, Exprs &accumulators) const;
  void addFloats(const WordStep &step, Exprs &accumulators) const;
  Exprs finishSums(const Exprs &accumulators) const;
  void addScaled(const WordStep &step, Exprs &totals) const;

  Exprs sweep(Expr slots, Exprs initial,
              function_ref<std::pair<Expr, Expr>(Expr)> findSlot,
              function_ref<void(const WordStep &, Exprs &)> add) const;
  Exprs sumOverK() const;
  void findTile(Expr block);
  void prefetch(Expr thread) const;
  void emitBlock(Expr thread);

  GpuSchedule &schedule;
  const GpuTarget &gpu;
  Emitter &e;
  const Matmul &matmul;
  const Segments &segments;
  bool areIntegers;
  int64_t tileRows, tilePanels, threads, outputs;
  /// With four, each bit pair of a byte has its own sum, which saves shifts.
  int64_t sliceGroups;
  Expr batch, firstRow, firstPanel, firstInQuad, kLane;
};

} // namespace

/// Rows past the last repeat it, and aren't stored.
Exprs VectorKernel::getLine(Operand row) const {
  return matmul.getLhsLine(batch, min(firstRow + row, matmul.rows - 1));
}

/// `column` is within the tile.
Expr VectorKernel::loadRhsScales(Expr column, int64_t lanes,
                                 Expr segment) const {
  Expr block = segments.getBlock(segment, matmul.kPerRhsBlock);
  if (matmul.stored)
    return matmul.stored->loadScales(matmul.getRhsBatch(batch),
                                     firstPanel * P::width + column, lanes,
                                     block);
  return matmul.panels
      .loadParameters(matmul.getPanel(batch, firstPanel + column / P::width),
                      column % P::width, lanes, block)
      .scale;
}

WordStep VectorKernel::load(const Activations &lhs, Expr segment, Expr slot,
                            Expr isValid, bool isAligned) const {
  Expr word = segments.getFirstWord(segment) + slot;
  Expr endWord = segments.getEndWord(segment);
  isValid = isValid & (word < endWord);
  word = min(word, endWord - 1);

  WordStep step{segment, {}, {}};
  for (int64_t panel : llvm::seq(tilePanels)) {
    Expr index = firstPanel + panel;
    step.weights.push_back(
        matmul.stored
            ? matmul.stored->loadWords(matmul.getRhsBatch(batch),
                                       index * P::width + firstInQuad, quad,
                                       word)
            : matmul.panels
                  .locateWords(matmul.getPanel(batch, index), firstInQuad, word)
                  .load(quad));
  }
  for (int64_t row : llvm::seq(tileRows)) {
    Exprs position = getLine(row);
    position.push_back(word * kPerWord);
    Run run = makeRun(position, kPerWord, matmul.sizeK, kPerWord);
    if (isAligned)
      run.count = e.index(kPerWord);
    Expr values = segments.mask(lhs.load(run), run, segment);
    step.activations.push_back(
        select(isValid, areIntegers ? values.bitcast(e.i32) : values, 0));
  }
  return step;
}

/// Integer sums end with each row's sum of activations.
Exprs VectorKernel::getEmptySums() const {
  return areIntegers
             ? Exprs(outputs * sliceGroups + tileRows, e.constant(e.i32, 0))
             : Exprs(outputs, e.constant(e.f32, 0));
}

void VectorKernel::addIntegers(const WordStep &step,
                               Exprs &accumulators) const {
  for (auto [row, x] : llvm::enumerate(step.activations)) {
    // Bit pair p of a word's bytes holds weights p, p + 4, p + 8 and p + 12, so
    // the activations are transposed as 4 x 4 bytes.
    Exprs slices;
    for (int64_t selector : {0x5140, 0x7362}) {
      Expr low = gpu.permuteBytes(x.lane(0), x.lane(1), selector);
      Expr high = gpu.permuteBytes(x.lane(2), x.lane(3), selector);
      slices.push_back(gpu.permuteBytes(low, high, 0x5410));
      slices.push_back(gpu.permuteBytes(low, high, 0x7632));
    }
    Expr &rowSum = accumulators[outputs * sliceGroups + row];
    for (auto [slice, activations] : llvm::enumerate(slices)) {
      rowSum = gpu.dot(rowSum, e.constant(e.i32, 0x01010101), activations);
      int64_t group = slice % sliceGroups;
      Expr *sum = &accumulators[group * outputs + row * tilePanels * quad];
      for (Expr words : step.weights) {
        for (int64_t column : llvm::seq(quad)) {
          Expr codes = (words.lane(column) >> codeBits * (slice - group)) &
                       (int64_t(0x03030303) << codeBits * group);
          *sum = gpu.dot(*sum, codes, activations);
          ++sum;
        }
      }
    }
  }
}

void VectorKernel::addFloats(const WordStep &step, Exprs &accumulators) const {
  Exprs halves;
  for (Expr x : step.activations)
    halves.push_back(x * 0.5);
  for (int64_t column : llvm::seq(tilePanels * quad)) {
    // As a sign and a magnitude in the top two bits, a weight is the `f32` that
    // is twice its value.
    Expr inverse = ~step.weights[column / quad].lane(column % quad);
    Expr word = inverse & ((inverse << 1) | 0x55555555);
    for (int64_t k : llvm::seq(kPerWord)) {
      Expr weight = ((word << (30 - codeBits * k)) & 0xC0000000).bitcast(e.f32);
      for (auto [row, x] : llvm::enumerate(halves)) {
        Expr &sum = accumulators[row * tilePanels * quad + column];
        sum = fma(weight, x.lane(k), sum);
      }
    }
  }
}

Exprs VectorKernel::finishSums(const Exprs &accumulators) const {
  if (!areIntegers)
    return accumulators;
  Exprs results;
  for (int64_t output : llvm::seq(outputs)) {
    Expr rowSum =
        accumulators[outputs * sliceGroups + output / (tilePanels * quad)];
    Expr sum = accumulators[output] - rowSum;
    for (int64_t group = 1; group < sliceGroups; ++group)
      sum = sum + accumulators[group * outputs + output].shiftRightSigned(
                      codeBits * group);
    results.push_back(sum);
  }
  return results;
}

void VectorKernel::addScaled(const WordStep &step, Exprs &totals) const {
  Exprs accumulators = getEmptySums();
  areIntegers ? addIntegers(step, accumulators) : addFloats(step, accumulators);
  accumulators = finishSums(accumulators);
  Expr block = segments.getBlock(step.segment, matmul.lhs.getKPerBlock());
  for (int64_t panel : llvm::seq(tilePanels)) {
    Expr rhsScales =
        loadRhsScales(firstInQuad + panel * P::width, quad, step.segment);
    for (int64_t row : llvm::seq(tileRows)) {
      Expr lhsScale = areIntegers ? getLhsScale(row, block) : Expr();
      for (int64_t column : llvm::seq(quad)) {
        int64_t output = (row * tilePanels + panel) * quad + column;
        totals[output] = matmul.addScaled(totals[output], accumulators[output],
                                          lhsScale, rhsScales.lane(column));
      }
    }
  }
}

/// Shares `slots` steps among the threads. `findSlot` gives a step's segment,
/// and its word within that.
Exprs VectorKernel::sweep(
    Expr slots, Exprs initial,
    function_ref<std::pair<Expr, Expr>(Expr)> findSlot,
    function_ref<void(const WordStep &, Exprs &)> add) const {
  int64_t stride = threads / quadsPerPanel;
  auto run = [&](const Activations &lhs, int64_t inFlight, bool isAligned) {
    auto addBatch = [&](Expr first, Exprs accumulators) {
      SmallVector<WordStep, 8> steps;
      for (int64_t i : llvm::seq(inFlight)) {
        Expr index = first + i * stride + kLane;
        auto [segment, slot] = findSlot(min(index, slots - 1));
        steps.push_back(load(lhs, segment, slot, index < slots, isAligned));
      }
      gpu.finishLoads(e);
      for (const WordStep &step : steps)
        add(step, accumulators);
      return accumulators;
    };
    return e.loop(0, slots, inFlight * stride, initial, addBatch);
  };
  if (matmul.stored || segments.haveOwnScales)
    return run(matmul.lhs, 1, /*isAligned=*/false);

  // Memory's latency is hidden by starting several loads before using any.
  int64_t most = std::max<int64_t>((areIntegers ? 32 : 16) / outputs, 1);
  int64_t inFlight = std::min<int64_t>(most, 4);
  if (std::optional<int64_t> each = ceilDiv(slots, stride).getConstant();
      each && *each > 0)
    inFlight =
        llvm::divideCeilSigned(*each, llvm::divideCeilSigned(*each, most));
  return e.chooseAll(
      matmul.lhs.areAligned(),
      [&] { return run(matmul.lhs.assumeAligned(), inFlight, true); },
      [&] { return run(matmul.lhs, 1, false); });
}

/// The sums are scaled already if segments have their own scales.
Exprs VectorKernel::sumOverK() const {
  if (segments.haveOwnScales)
    return sweep(
        segments.count * segments.words, Exprs(outputs, e.constant(e.f32, 0)),
        [&](Expr index) {
          Exprs at = delinearize(index, {segments.count, segments.words});
          return std::pair(at[0], at[1]);
        },
        [&](const WordStep &step, Exprs &totals) { addScaled(step, totals); });

  Type type = !areIntegers                        ? e.f32
              : segments.count.getConstant() == 1 ? e.i32
                                                  : e.i64;
  auto addSegment = [&](Expr segment, Exprs totals) {
    Exprs accumulators = finishSums(sweep(
        segments.words, getEmptySums(),
        [&](Expr index) { return std::pair(segment, index); },
        [&](const WordStep &step, Exprs &sofar) {
          areIntegers ? addIntegers(step, sofar) : addFloats(step, sofar);
        }));
    for (auto [total, sum] : llvm::zip_equal(totals, accumulators))
      total = total + sum.to(type);
    return totals;
  };
  return e.loop(0, segments.count, 1, Exprs(outputs, e.constant(type, 0)),
                addSegment);
}

void VectorKernel::findTile(Expr block) {
  // Tiles that share weights are neighbors, and so find them in the L2 cache.
  Exprs at = delinearize(block, {matmul.batches,
                                 ceilDiv(matmul.columns, tilePanels * P::width),
                                 ceilDiv(matmul.rows, tileRows)});
  batch = at[0];
  firstPanel = at[1] * tilePanels;
  firstRow = at[2] * tileRows;
}

/// Starts the tile's first weights on their way into the L2 cache.
void VectorKernel::prefetch(Expr thread) const {
  constexpr int64_t mostWords = 256;
  if (matmul.stored)
    return;
  Expr panel = matmul.getPanel(batch, firstPanel);
  e.loop(thread, min(matmul.panels.wordCount, mostWords), threads,
         [&](Expr word) {
           gpu.prefetch(matmul.panels.locateWords(panel, 0, word));
         });
}

void VectorKernel::emitBlock(Expr thread) {
  int64_t tileColumns = tilePanels * P::width,
          tileSize = tileRows * tileColumns;
  firstInQuad = thread % quadsPerPanel * quad;
  kLane = thread / quadsPerPanel;
  // Each thread finishes some outputs. Their scales are asked for first, so
  // that nothing waits for memory after the barrier.
  bool scalesLast = !segments.haveOwnScales && matmul.sizeK.getConstant() != 0;
  int64_t lanes = matmul.isPaired ? 2 : 1;
  Exprs owned, lhsScales, rhsScales;
  for (int64_t first = 0; first < tileSize; first += threads * lanes) {
    Expr output = min(thread * lanes + first, tileSize - lanes),
         zero = e.index(0);
    owned.push_back(output);
    auto loadIfAny = [&](function_ref<Expr()> loadScale) {
      return e.choose(
          matmul.sizeK > 0, [&] { return loadScale().splat(lanes); },
          [&] { return e.constant(e.f32, 0, lanes); });
    };
    lhsScales.push_back(scalesLast && areIntegers ? loadIfAny([&] {
      return getLhsScale(output / tileColumns, zero);
    })
                                                  : Expr());
    rhsScales.push_back(scalesLast ? loadIfAny([&] {
      return loadRhsScales(output % tileColumns, lanes, zero);
    })
                                   : Expr());
  }

  Exprs accumulators = sumOverK();
  for (int64_t mask = quadsPerPanel; mask < warpSize; mask *= 2)
    for (Expr &sum : accumulators)
      sum = sum + gpu.shuffleXor(sum, mask);
  int64_t warps = threads / warpSize;
  SharedArray partials = schedule.allocateShared(
      accumulators[0].getElementType(), warps * tileSize);
  e.when(thread % warpSize < quadsPerPanel, [&] {
    Expr first = thread / warpSize * tileSize + firstInQuad;
    for (auto [output, sum] : llvm::enumerate(accumulators))
      partials.store(first + (output / quad * P::width + output % quad), sum);
  });
  schedule.barrier();

  for (size_t i : llvm::seq(owned.size())) {
    Expr row = firstRow + owned[i] / tileColumns;
    e.when(((thread + i * threads) * lanes < tileSize) & (row < matmul.rows),
           [&] {
             auto loadPart = [&](int64_t warp) {
               Exprs parts;
               for (int64_t lane : llvm::seq(lanes))
                 parts.push_back(
                     partials.load(owned[i] + (warp * tileSize + lane)));
               return concat(parts);
             };
             Expr total = loadPart(0);
             for (int64_t warp = 1; warp < warps; ++warp)
               total = total + loadPart(warp);
             if (scalesLast)
               total = matmul.addScaled(e.constant(e.f32, 0, lanes), total,
                                        lhsScales[i], rhsScales[i]);
             matmul.store(batch, row,
                          firstPanel * P::width + owned[i] % tileColumns,
                          total.to(e.f32));
           });
  }
}

void VectorKernel::emit(Expr applies) {
  Expr blocks = matmul.batches * ceilDiv(matmul.rows, tileRows) *
                ceilDiv(matmul.columns, tilePanels * P::width);
  schedule.launch(
      select(applies, blocks, 0), threads,
      [&](Expr block, Expr thread) {
        findTile(block);
        emitBlock(thread);
      },
      [&](Expr block, Expr thread) {
        findTile(block);
        prefetch(thread);
      });
}

static StringRef findObstacle(const MatmulProblem &problem, const GpuTarget &) {
  return problem.isTernary() && problem.getForm() == PanelForm::Words
             ? ""
             : otherFormats;
}

static Tiling estimate(const MatmulProblem &problem, const GpuTarget &gpu,
                       int64_t rows) {
  using namespace gpu_costs;
  // A warp reads 128 of K in a step. Eight warps keep enough loads in flight,
  // unless there are so many blocks that each had better take more steps.
  int64_t steps = countGroups(problem.sizeK, 128), warps = 8;
  if (steps != dynamicExtent && steps < longVectorSteps &&
      (steps < warps || guess(problem.columns) >
                            fewVectorBlocks * gpu.multiprocessors * P::width))
    warps = steps % 5 == 0 ? 5 : 4;
  // For one row of integers, `dp4a` takes fewer instructions than tensor cores.
  bool isBest = rows == 1 && problem.hasIntegerLhs();
  return {std::min<int64_t>(rows, 4), P::width, warps, 1,
          isBest ? 0 : withoutTensorCores};
}

static StringRef checkTiling(const MatmulProblem &, const GpuTarget &,
                             KernelAttr kernel) {
  return isWithin(kernel.getRows(), 1, 16) &&
                 isWithin(kernel.getColumns(), 8, 128) &&
                 llvm::isPowerOf2_32(kernel.getColumns()) &&
                 isWithin(kernel.getWarps(), 1, 32)
             ? ""
             : "expected 1 to 16 rows, 8, 16, 32, 64 or 128 columns, and 1 to "
               "32 warps";
}

static void emit(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 CallOffer offer) {
  VectorKernel(schedule, Matmul(schedule.e, op, kernel)).emit(offer.applies);
}

const GpuFamily qnt::vectorFamily = {
    {"vector", "vector", findObstacle, estimate, checkTiling, quantizesRows},
    emit};
