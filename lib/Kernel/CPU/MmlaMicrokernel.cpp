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
  }

  Exprs sum(const Tile &tile) const override;

private:
  void addTurn(const Tile &tile, Expr word, Exprs &sums) const;

  Emitter &e;
  const CpuTarget &cpu;
  const Matmul &matmul;
  int largest;
};

} // namespace

/// The sums go by pairs of rows, and then by pairs of columns.
void MmlaMicrokernel::addTurn(const Tile &tile, Expr word, Exprs &sums) const {
  int64_t perWord = slots.length / 4;
  SmallVector<Exprs, 4> words;
  for (int64_t next : llvm::seq(kPerTurn / slots.length))
    words.push_back(tile.loadWords(word + next, cpu.lanes));
  for (int64_t half : {0, 1}) {
    Exprs operands;
    for (size_t v : llvm::seq(tile.weights.size())) {
      auto getNumber = [&](int64_t slice) {
        return getSlice(cpu, matmul, words[slice / perWord][v],
                        slice % perWord);
      };
      Expr first = getNumber(2 * half), second = getNumber(2 * half + 1);
      for (int64_t pair : {0, 1})
        operands.push_back(first.shuffle(
            4, [&](int64_t i) { return i % 2 * 4 + 2 * pair + i / 2; },
            second));
    }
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
  Tiling tiling = fitRowTiling(problem, 8, 8, rows);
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
