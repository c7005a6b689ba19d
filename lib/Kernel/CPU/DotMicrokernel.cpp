//===- DotMicrokernel.cpp - Multiplying bytes of weights by activations ---===//
//
// A slot holds its activations slice by slice, to match the weights. Where the
// instruction takes 16-bit operands, a slice is its even bytes and then its odd
// ones.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Microkernels.h"
#include "PanelDecoder.h"
#include "StagedBytes.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

class DotMicrokernel : public Microkernel {
public:
  DotMicrokernel(const CpuTarget &cpu, const Matmul &matmul,
                 const WeightBytes &bytes, bool stages);

  Exprs sum(const Tile &tile) const override;

private:
  /// How many words can be summed without overflow.
  int64_t getSpan(int64_t groups) const;
  int64_t chooseGroups(int64_t outputs) const;
  Expr getOperand(Expr words, int64_t step, int64_t group) const;
  void addWord(const Tile &tile, Expr word, int64_t groups,
               Exprs &accumulators) const;

  Emitter &e;
  const CpuTarget &cpu;
  const Matmul &matmul;
  WeightBytes bytes;
  Dot dot;
  /// A step is one instruction's worth of a word: a slice, or half of one.
  int64_t slices, stepsPerSlice;
};

} // namespace

DotMicrokernel::DotMicrokernel(const CpuTarget &cpu, const Matmul &matmul,
                               const WeightBytes &bytes, bool stages)
    : e(matmul.e), cpu(cpu), matmul(matmul), bytes(bytes),
      dot(cpu.chooseDot(bytes.largest)), slices(matmul.layout.kPerWord / 4),
      stepsPerSlice(dot.operandBits / 8) {
  slots = makeSliceSlots(matmul, dot.operandBits);
  slots.bias -= dot.offset;
  stagesWeights = stages;
}

int64_t DotMicrokernel::getSpan(int64_t groups) const {
  int64_t largest = bytes.largest << (matmul.layout.field.bits * (groups - 1));
  int64_t products = slices * stepsPerSlice / groups * dot.getProductsPerSum();
  return largest > dot.largest
             ? 0
             : (int64_t(1) << (dot.sumBits - 1)) / (products * largest * 128);
}

/// A slice that isn't shifted down counts 4, 16 or 64 times over, and needs
/// sums of its own. That saves shifts wherever there are registers for it.
int64_t DotMicrokernel::chooseGroups(int64_t outputs) const {
  if (stagesWeights || matmul.layout.form != PanelForm::Words ||
      !bytes.table.empty() || matmul.segments.length < 128)
    return 1;
  int64_t groups = slices;
  while (groups > 1 &&
         (groups * outputs > cpu.vectorRegisters / 2 || getSpan(groups) < 4))
    groups /= 2;
  return groups;
}

Expr DotMicrokernel::getOperand(Expr words, int64_t step, int64_t group) const {
  unsigned bits = matmul.layout.field.bits;
  if (group > 0)
    return (words >> bits * (step - group)) &
           (llvm::maxUIntN(bits) * 0x01010101 << bits * group);
  Expr slice = stagesWeights
                   ? words
                   : getSlice(cpu, matmul, words, step / stepsPerSlice);
  if (stepsPerSlice == 1)
    return slice;
  slice = slice.bitcast(e.i16);
  return (step % 2 ? slice >> 8 : slice & 0xFF).bitcast(e.i32);
}

void DotMicrokernel::addWord(const Tile &tile, Expr word, int64_t groups,
                             Exprs &accumulators) const {
  Exprs words = stagesWeights ? Exprs() : tile.loadWords(word, cpu.lanes);
  int64_t steps = slices * stepsPerSlice;
  for (int64_t step : llvm::seq(steps)) {
    if (stagesWeights)
      words = tile.loadSlice(word, step / stepsPerSlice, cpu.lanes);
    int64_t group = step % groups;
    Exprs operands;
    for (Expr packed : words)
      operands.push_back(getOperand(packed, step, group));
    Expr *sum = &accumulators[group * tile.slots.size() * words.size()];
    for (Pointer row : tile.slots) {
      Expr activations =
          (row.as(e.i32) + (word * steps + step)).load().splat(cpu.lanes);
      for (Expr operand : operands) {
        *sum = cpu.pin(cpu.addProducts(dot, *sum, operand, activations));
        ++sum;
      }
    }
  }
}

Exprs DotMicrokernel::sum(const Tile &tile) const {
  int64_t outputs = tile.slots.size() * tile.weights.size();
  int64_t groups = chooseGroups(outputs), span = getSpan(groups);
  // Where a word takes few instructions, those of the loop itself count.
  int64_t unroll = outputs <= 8 && slices < 5 ? 4
                   : stagesWeights            ? std::max<int64_t>(8 / slices, 1)
                                              : 1;
  auto addSpan = [&](const Tile &part, Exprs totals) {
    Exprs accumulators(groups * outputs, cpu.startDot(e, dot));
    // Sums that are as wide as the totals go on from them.
    if (dot.sumBits == 32)
      std::swap_ranges(totals.begin(), totals.end(), accumulators.begin());
    accumulators = part.forEachWord(
        e.index(0), part.wordCount, unroll, accumulators,
        [&](Expr word, Exprs &sofar) { addWord(part, word, groups, sofar); });
    for (auto [output, total] : llvm::enumerate(totals)) {
      Expr joined = accumulators[output];
      for (int64_t group = 1; group < groups; ++group)
        joined =
            joined + accumulators[group * outputs + output].shiftRightSigned(
                         matmul.layout.field.bits * group);
      total = total + cpu.finishDot(joined);
    }
    return totals;
  };
  auto addFrom = [&](Expr word, const Exprs &totals) {
    Tile part = tile;
    for (Pointer &row : part.slots)
      row = row + word * slots.length;
    part.skipWords(word);
    bool isWhole = tile.wordCount.getConstant().value_or(1) % span == 0;
    part.wordCount = isWhole ? e.index(span) : min(tile.wordCount - word, span);
    return addSpan(part, totals);
  };
  Exprs totals;
  for (Expr start : tile.starts)
    totals.append(tile.weights.size(), start.splat(cpu.lanes));
  std::optional<int64_t> most = matmul.segments.words.getConstant();
  if (most && *most <= span)
    return addSpan(tile, totals);
  if (tile.wordCount.getConstant() == 2 * span)
    return addFrom(e.index(span), addFrom(e.index(0), totals));
  return e.loop(0, tile.wordCount, span, totals, addFrom);
}

static StringRef findObstacle(const MatmulProblem &problem, const CpuTarget &) {
  if (!problem.readsPanels() || !problem.lhs)
    return otherFormats;
  return problem.hasIntegerLhs()
             ? ""
             : "the left side is dequantized, because its codes and the "
               "weights' aren't both small integers in long blocks";
}

/// Half of the registers hold sums. More rows share the work of unpacking
/// weights, and more columns share each activation.
static Tiling estimate(const MatmulProblem &problem, const CpuTarget &cpu,
                       int64_t rows) {
  int64_t sums = cpu.vectorRegisters / 2;
  int64_t columns = std::max(PanelLayout::width, 2 * cpu.lanes);
  return fitRowTiling(problem, sums * cpu.lanes / columns, columns, rows);
}

template <bool Stages>
static Expr emit(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 RowOffer offer) {
  return emitRowKernel(schedule, op, kernel, offer, [&](const Matmul &matmul) {
    std::optional<WeightBytes> bytes = WeightBytes::of(matmul.rhsScheme);
    assert(bytes && "integer activations meet only weights that are bytes");
    return std::make_unique<DotMicrokernel>(schedule.cpu, matmul, *bytes,
                                            Stages);
  });
}

const CpuFamily qnt::dotFamily = {{"dot", "int8 dot", findObstacle, estimate,
                                   checkRowTiling, quantizesIntegerLhs},
                                  emit<false>};

static StringRef findStagedObstacle(const MatmulProblem &problem,
                                    const CpuTarget &) {
  return problem.layout && problem.hasIntegerLhs() &&
                 StagedBytes::needsDecoding(*problem.rhs)
             ? ""
             : otherFormats;
}

static Tiling estimateStaged(const MatmulProblem &problem, const CpuTarget &cpu,
                             int64_t rows) {
  using namespace cpu_costs;
  bool isBase3 = problem.getForm() == PanelForm::Base3;
  // With wide vectors, the totals of six rows fit in registers beside the sums.
  Tiling tiling =
      fitRowTiling(problem, isBase3 || cpu.lanes > 8 ? 6 : 4,
                   std::max(PanelLayout::width, 2 * cpu.lanes), rows);
  bool isCostly =
      Field(*problem.rhs).isSplit() || problem.rhs->hasSuperBlocks();
  // Ternary words take next to no decoding. Narrow vectors haven't been timed.
  bool gains = cpu.lanes >= 8 &&
               (isBase3 || isCostly || (cpu.lanes > 8 && !problem.isTernary()));
  tiling.cost =
      !gains ? INFINITY
             : withSetup(rows, isBase3 && cpu.lanes == 8 ? stagedBase3BeatsDot
                               : isBase3 || isCostly ? stagedBytesBeatDot
                                                     : stagedNibblesBeatDot);
  return tiling;
}

const CpuFamily qnt::stagedDotFamily = {{"staged-dot", "staged int8 dot",
                                         findStagedObstacle, estimateStaged,
                                         checkRowTiling, quantizesIntegerLhs},
                                        emit<true>};
