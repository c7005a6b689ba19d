//===- FmaMicrokernel.cpp - Weights decoded to floats as they are used ----===//

#include "Microkernels.h"
#include "PanelDecoder.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

namespace {

class FmaMicrokernel : public Microkernel {
public:
  FmaMicrokernel(CpuSchedule &schedule, const Matmul &matmul)
      : schedule(schedule), e(matmul.e), cpu(schedule.cpu),
        decoder(cpu, matmul) {
    slots = {e.f32, matmul.layout.kPerWord,
             [](Pointer to, Expr activations) { to.store(activations); }};
  }

  Exprs sum(const Tile &tile) const override;

private:
  /// Adds the products of weight `k` of some vectors from `first` on.
  void addWeights(const Tile &tile, Expr k, int64_t first, Expr weights,
                  MutableArrayRef<Expr> accumulators) const;
  void addWord(const Tile &tile, Expr word, Exprs &accumulators) const;
  void addThroughMemory(const Tile &tile, Expr firstWord, Expr wordCount,
                        Exprs &accumulators) const;

  static constexpr int64_t wordsInMemory = 16;

  CpuSchedule &schedule;
  Emitter &e;
  const CpuTarget &cpu;
  FloatDecoder decoder;
};

} // namespace

/// Successive weights take turns among the chains of `accumulators`.
static MutableArrayRef<Expr> getChain(const Tile &tile, Exprs &accumulators,
                                      size_t turn) {
  size_t outputs = tile.slots.size() * tile.weights.size();
  return MutableArrayRef(accumulators)
      .slice(turn * outputs % accumulators.size(), outputs);
}

void FmaMicrokernel::addWeights(const Tile &tile, Expr k, int64_t first,
                                Expr weights,
                                MutableArrayRef<Expr> accumulators) const {
  for (auto [row, activations] : llvm::enumerate(tile.slots)) {
    Expr x = (activations + k).load();
    for (int64_t i : llvm::seq(weights.lanes() / cpu.lanes)) {
      Expr &sum = accumulators[row * tile.weights.size() + first + i];
      sum =
          cpu.pin(multiplyAdd(weights.slice(i * cpu.lanes, cpu.lanes), x, sum));
    }
  }
}

void FmaMicrokernel::addWord(const Tile &tile, Expr word,
                             Exprs &accumulators) const {
  tile.prefetch(word, cpu.lanes);
  int64_t vectors = tile.weights.size();
  int64_t together = decoder.countTogether(vectors);
  for (int64_t first = 0; first < vectors; first += together) {
    size_t turn = 0;
    decoder.decode(tile.weights[first], tile.firstWord + word, together,
                   [&](int64_t k, Expr weights) {
                     addWeights(tile, word * slots.length + k, first, weights,
                                getChain(tile, accumulators, turn++));
                   });
  }
}

/// Converting an `f16` from memory is almost free, so some words go there
/// first. They then serve more rows than there are registers for.
void FmaMicrokernel::addThroughMemory(const Tile &tile, Expr firstWord,
                                      Expr wordCount,
                                      Exprs &accumulators) const {
  int64_t kPerWord = slots.length;
  Pointer halves = cpu.disguise(
      schedule.allocateLocal(e.i16, wordsInMemory * kPerWord * P::width));
  auto locate = [&](Expr word, int64_t k) {
    return halves + (word * kPerWord + k) * P::width;
  };
  tile.forEachWord(e.index(0), wordCount, 2, {}, [&](Expr word, Exprs &) {
    tile.prefetch(firstWord + word, cpu.lanes);
    Pointer bytes = (tile.weights[0] + (firstWord + word) * P::width).as(e.i8);
    for (int64_t k : llvm::seq(kPerWord))
      locate(word, k).store(
          decoder.toHalves((bytes + k * P::width).load(P::width)));
  });

  size_t vectors = tile.weights.size();
  size_t passes =
      llvm::divideCeil(accumulators.size(), cpu.vectorRegisters * 3 / 4);
  size_t height = llvm::divideCeil(tile.slots.size(), passes);
  for (size_t row = 0; row < tile.slots.size(); row += height) {
    Tile part = tile;
    part.slots = llvm::to_vector(
        ArrayRef(tile.slots).drop_front(row).take_front(height));
    MutableArrayRef<Expr> own =
        MutableArrayRef(accumulators).drop_front(row * vectors);
    if (passes > 1)
      own = own.take_front(height * vectors);
    auto add = [&](Expr word, Exprs &sofar) {
      for (int64_t k : llvm::seq(kPerWord)) {
        Exprs weights;
        for (size_t v : llvm::seq(vectors))
          weights.push_back(
              decodeFloat((locate(word, k) + v * cpu.lanes).load(cpu.lanes),
                          ElementKind::F16));
        addWeights(part, (firstWord + word) * kPerWord + k, 0, concat(weights),
                   getChain(part, sofar, k));
      }
    };
    llvm::copy(tile.forEachWord(e.index(0), wordCount, 1,
                                Exprs(own.begin(), own.end()), add),
               own.begin());
  }
}

Exprs FmaMicrokernel::sum(const Tile &tile) const {
  size_t outputs = tile.slots.size() * tile.weights.size();
  // With few outputs, several chains for each hide the latency of adding.
  size_t chains = outputs <= 2 ? 4 : outputs <= 4 ? 2 : 1;
  Exprs accumulators(chains * outputs, e.constant(e.f32, 0, cpu.lanes));
  if (decoder.areHalves() && cpu.convertsFromMemory &&
      int64_t(tile.weights.size()) * cpu.lanes == P::width) {
    bool areWhole =
        tile.wordCount.getConstant().value_or(1) % wordsInMemory == 0;
    accumulators = e.loop(
        0, tile.wordCount, wordsInMemory, accumulators,
        [&](Expr word, Exprs sofar) {
          addThroughMemory(tile, word,
                           areWhole ? e.index(wordsInMemory)
                                    : min(tile.wordCount - word, wordsInMemory),
                           sofar);
          return sofar;
        });
  } else {
    accumulators = tile.forEachWord(
        e.index(0), tile.wordCount, 1, accumulators,
        [&](Expr word, Exprs &sofar) { addWord(tile, word, sofar); });
  }
  for (size_t index = outputs; index < accumulators.size(); ++index)
    accumulators[index % outputs] =
        accumulators[index % outputs] + accumulators[index];
  accumulators.truncate(outputs);
  for (Expr &sum : accumulators)
    sum = sum * decoder.unit;
  return accumulators;
}

static StringRef findObstacle(const MatmulProblem &problem, const CpuTarget &) {
  return problem.layout && !problem.isTernary() && !problem.hasIntegerLhs()
             ? ""
             : otherFormats;
}

/// Half of the registers hold sums.
static Tiling estimate(const MatmulProblem &problem, const CpuTarget &cpu,
                       int64_t rows) {
  int64_t sums = cpu.vectorRegisters / 2;
  if (passesThroughHalves(problem, cpu))
    return fitRowTiling(problem, isAtMost(problem.rows, 12) ? 12 : sums,
                        P::width, rows);
  // Up to one tile of rows, decoding in registers overlaps with multiplying,
  // unless it is a table's many shuffles.
  if (cpu.lanes == 8 && !isAtMost(problem.rows, 4) &&
      (isAtMost(problem.rows, 6) || problem.rows == dynamicExtent))
    return fitRowTiling(problem, 6, P::width, rows);
  int64_t vectors = 2;
  if (isAtMost(problem.rows, sums / 4))
    vectors = 4;
  else if (!isAtMost(problem.rows, sums / 2) && isAtMost(problem.rows, sums) &&
           cpu.lanes >= 8 && getValueTable(*problem.rhs).empty())
    vectors = 1;
  return fitRowTiling(problem, sums / vectors, vectors * cpu.lanes, rows);
}

static Expr emit(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 RowOffer offer) {
  return emitRowKernel(schedule, op, kernel, offer, [&](const Matmul &matmul) {
    return std::make_unique<FmaMicrokernel>(schedule, matmul);
  });
}

const CpuFamily qnt::fmaFamily = {
    {"fma", "f32 FMA", findObstacle, estimate, checkRowTiling}, emit};
