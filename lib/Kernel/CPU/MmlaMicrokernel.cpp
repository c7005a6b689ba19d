//===- MmlaMicrokernel.cpp - Arm's products of 2 x 8 by 8 x 2 bytes -------===//
//
// Two slices of a vector of columns are zipped into two operands, which have
// eight bytes for each of two columns. A vector of sums then has the lanes
//
//   (column 0, row 0)  (column 0, row 1)  (column 1, row 0)  (column 1, row 1)
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Microkernels.h"
#include "PanelDecoder.h"
#include "StagedBytes.h"

using namespace mlir;
using namespace mlir::qnt;

/// What one turn of the loop takes along K.
static constexpr int64_t kPerTurn = 16;

namespace {

class MmlaMicrokernel : public Microkernel {
public:
  MmlaMicrokernel(const CpuTarget &cpu, const Matmul &matmul)
      : e(matmul.e), cpu(cpu), matmul(matmul),
        largest(
            WeightBytes::of(matmul.rhsScheme).value_or(WeightBytes{}).largest) {
    slots = makeSliceSlots(matmul);
    slots.zipsRows = true;
    // Two words of nibbles are zipped whole, so their first slices come first.
    if (areNibbles())
      slots.write = [](Pointer to, Expr activations) {
        to.store(activations.shuffle(activations.lanes(), [](int64_t i) {
          return i / kPerTurn * kPerTurn + i / 4 % 2 * 8 + i % 4 * 2 +
                 i / 8 % 2;
        }));
      };
  }

  Exprs sum(const Tile &tile) const override;

private:
  bool areNibbles() const { return matmul.layout.kPerWord == 8; }
  /// Of one half of a turn, for one pair of a vector's columns.
  Expr getOperand(ArrayRef<Expr> words, int64_t half, int64_t pair) const;
  void addTurn(const Tile &tile, Expr word, Exprs &sums) const;

  Emitter &e;
  const CpuTarget &cpu;
  const Matmul &matmul;
  int largest;
};

} // namespace

Expr MmlaMicrokernel::getOperand(ArrayRef<Expr> words, int64_t half,
                                 int64_t pair) const {
  auto zip = [&](Expr first, Expr second) {
    return first.shuffle(
        4, [&](int64_t i) { return i % 2 * 4 + 2 * pair + i / 2; }, second);
  };
  if (areNibbles())
    return getSlice(cpu, matmul, zip(words[0], words[1]), half);
  int64_t perWord = slots.length / 4;
  auto get = [&](int64_t slice) {
    return getSlice(cpu, matmul, words[slice / perWord], slice % perWord);
  };
  return zip(get(2 * half), get(2 * half + 1));
}

/// The sums go by pairs of rows, and then by pairs of columns.
void MmlaMicrokernel::addTurn(const Tile &tile, Expr word, Exprs &sums) const {
  SmallVector<Exprs, 2> byVector(tile.weights.size());
  for (int64_t next : llvm::seq(kPerTurn / slots.length))
    for (auto [words, loaded] :
         llvm::zip(byVector, tile.loadWords(word + next, cpu.lanes)))
      words.push_back(loaded);
  for (int64_t half : {0, 1}) {
    Exprs operands;
    for (const Exprs &words : byVector)
      operands.append({getOperand(words, half, 0), getOperand(words, half, 1)});
    Expr *sum = sums.begin();
    for (size_t row = 0; row < tile.slots.size(); row += 2) {
      Expr activations =
          (tile.slots[row] + (tile.rowStride * half + word * slots.length))
              .load(kPerTurn);
      for (Expr operand : operands) {
        *sum =
            cpu.pin(cpu.addMatrixProducts(*sum, operand, largest, activations));
        ++sum;
      }
    }
  }
}

Exprs MmlaMicrokernel::sum(const Tile &tile) const {
  size_t rows = tile.slots.size(), vectors = tile.weights.size();
  Exprs sums;
  for (size_t row = 0; row < rows; row += 2)
    sums.append(2 * vectors, concat({tile.starts[row],
                                     tile.starts[std::min(row + 1, rows - 1)]})
                                 .shuffle(4, [](int64_t i) { return i % 2; }));
  int64_t words = kPerTurn / slots.length;
  // Slots and panels are padded to whole turns.
  sums = tile.forEachWord(
      e.index(0), ceilDiv(tile.wordCount, words), 2, sums,
      [&](Expr turn, Exprs &sofar) { addTurn(tile, turn * words, sofar); });
  Exprs byRow;
  for (size_t row : llvm::seq(rows))
    for (size_t pair = row / 2 * 2 * vectors;
         pair < (row / 2 + 1) * 2 * vectors; pair += 2)
      byRow.push_back(sums[pair].shuffle(
          4, [&](int64_t i) { return 2 * i + row % 2; }, sums[pair + 1]));
  return byRow;
}

static StringRef findObstacle(const MatmulProblem &problem,
                              const CpuTarget &cpu) {
  int64_t segment = problem.getSegment();
  return cpu.hasI8mm && problem.layout && problem.hasIntegerLhs() &&
                 problem.getForm() == PanelForm::Words &&
                 (segment == wholeAxis || segment % kPerTurn == 0)
             ? ""
             : otherFormats;
}

static Tiling estimate(const MatmulProblem &problem, const CpuTarget &,
                       int64_t rows) {
  // More rows share the decoding of a word.
  bool isTall =
      !isAtMost(problem.rows, 8) && StagedBytes::needsDecoding(*problem.rhs);
  Tiling tiling = isTall ? fitRowTiling(problem, 16, 4, rows)
                         : fitRowTiling(problem, 8, 8, rows);
  tiling.rows += tiling.rows % 2;
  tiling.cost = cpu_costs::withSetup(rows, 2);
  return tiling;
}

static StringRef checkTiling(const MatmulProblem &problem, const CpuTarget &cpu,
                             KernelAttr kernel) {
  return kernel.getRows() % 2 ? "expected an even number of rows"
                              : checkRowTiling(problem, cpu, kernel);
}

static Expr emit(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 RowOffer offer) {
  return emitRowKernel(schedule, op, kernel, offer, [&](const Matmul &matmul) {
    return std::make_unique<MmlaMicrokernel>(schedule.cpu, matmul);
  });
}

const CpuFamily qnt::mmlaFamily = {{"mmla", "int8 mmla", findObstacle, estimate,
                                    checkTiling, quantizesIntegerLhs},
                                   emit};
