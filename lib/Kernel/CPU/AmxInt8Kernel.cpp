//===- AmxInt8Kernel.cpp - Integers on AMX's tiles ------------------------===//
//
// Tiles can't be scaled, so their sums go through memory after each segment.
// That pays only for long ones. Bf16Kernel.cpp takes the others.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "MatrixLoops.h"
#include "StagedBytes.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t kPerStep = 4 * MatrixBlock::wordsPerStep;

namespace {

class AmxInt8Kernel : public MatrixLoops {
public:
  AmxInt8Kernel(CpuSchedule &schedule, const Matmul &matmul, Expr firstRow,
                Expr rows)
      : MatrixLoops(schedule, matmul, firstRow, rows, /*bytes=*/1),
        matmul(matmul), prepared(schedule, matmul, loop.tasks, loop.tileRows,
                                 makeSliceSlots(matmul)),
        staged(schedule, matmul, loop.tasks, panels),
        sums(loop.allocate(e.i32, side * side)),
        totals(loop.allocate(e.f32, side * side)),
        readsPanels(!StagedBytes::needsDecoding(matmul.rhsScheme) &&
                    matmul.sizeK.getConstant().value_or(1) % kPerStep == 0) {}

private:
  void prepareRows(const Share &share) const override {
    prepared.prepare(share.task, share.batch, share.firstRow, share.rowCount);
  }
  void stageWeights(const Share &share, Expr panel) const override;
  void multiply(const MatrixUnit &unit, const Share &share, Expr panel,
                Expr row) const override;
  Expr getPanel(const Share &share, Expr panel) const {
    return matmul.getPanel(share.batch, share.firstPanel + panel);
  }
  /// Leaves the sums of one segment.
  void sumSegment(const MatrixUnit &unit, const Share &share, Expr panel,
                  Expr row, Expr segment) const;

  const Matmul &matmul;
  PreparedRows prepared;
  StagedBytes staged;
  TaskMemory sums, totals;
  /// Whether the panels are whole tiles as they lie.
  bool readsPanels;
};

} // namespace

void AmxInt8Kernel::stageWeights(const Share &share, Expr panel) const {
  for (int64_t slot : llvm::seq(panels)) {
    if (!readsPanels)
      staged.stage(share.task, slot, getPanel(share, panel + slot));
    staged.stageParameters(share.task, slot, getPanel(share, panel + slot));
  }
}

/// The last step may reach past K. Its weights are zeros there, so any
/// activations will do.
void AmxInt8Kernel::sumSegment(const MatrixUnit &unit, const Share &share,
                               Expr panel, Expr row, Expr segment) const {
  const Segments &segments = matmul.segments;
  auto locate = [&](int64_t slot) {
    return (readsPanels ? matmul.panels.locateWords(
                              getPanel(share, panel + slot), 0, e.index(0))
                        : staged.locate(share.task, slot)) +
           segments.getBegin(segment) / 4 * PanelLayout::width;
  };
  unit.multiply(
      {prepared.locateSlots(share.task, row, segment),
       prepared.getRowStride(),
       countRows(share, row),
       {locate(0), locate(1)},
       ceilDiv(segments.countWords(segment) * segments.kPerWord, kPerStep),
       sums.get(share.task)});
}

void AmxInt8Kernel::multiply(const MatrixUnit &unit, const Share &share,
                             Expr panel, Expr row) const {
  const Segments &segments = matmul.segments;
  Expr count = countRows(share, row), zeros = e.constant(e.f32, 0, side);
  auto locate = [&](const TaskMemory &memory, Expr line) {
    return memory.get(share.task) + line * side;
  };
  auto addSegment = [&](Expr segment, function_ref<Expr(Expr line)> load,
                        function_ref<void(Expr line, Expr)> keep) {
    sumSegment(unit, share, panel, row, segment);
    Expr block = segments.getBlock(segment, matmul.kPerRhsBlock);
    Parameters left = staged.loadParameters(share.task, 0, 0, side / 2, block),
               right = staged.loadParameters(share.task, 1, 0, side / 2, block);
    Parameters rhs{concat({left.scale, right.scale}),
                   left.zero ? concat({left.zero, right.zero}) : Expr()};
    e.loop(0, count, 1, [&](Expr line) {
      Expr products = locate(sums, line).load(side) +
                      prepared.loadCorrection(share.task, row + line, segment);
      keep(line, prepared.addScaled(share.task, row + line, segment, load(line),
                                    products, rhs));
    });
  };
  auto storeResult = [&](Expr line, Expr values) {
    store(share, panel, row + line, values);
  };
  if (segments.count.getConstant() == 1)
    return addSegment(e.index(0), [&](Expr) { return zeros; }, storeResult);
  auto loadTotal = [&](Expr line) { return locate(totals, line).load(side); };
  auto storeTotal = [&](Expr line, Expr values) {
    locate(totals, line).store(values);
  };
  e.loop(0, count, 1, [&](Expr line) { storeTotal(line, zeros); });
  e.loop(0, segments.count, 1,
         [&](Expr segment) { addSegment(segment, loadTotal, storeTotal); });
  e.loop(0, count, 1, [&](Expr line) { storeResult(line, loadTotal(line)); });
}

static StringRef findObstacle(const MatmulProblem &problem,
                              const CpuTarget &cpu) {
  constexpr int64_t shortest = 256, longest = 1 << 15;
  if (!cpu.hasTiles() || !problem.layout || !problem.hasIntegerLhs())
    return otherFormats;
  int64_t segment = problem.getSegment();
  bool suits = segment == wholeAxis
                   ? isAtMost(problem.sizeK, longest)
                   : isWithin(segment, shortest, longest) &&
                         segment % kPerStep == 0 &&
                         segment % problem.layout->kPerWord == 0;
  return suits ? "" : otherFormats;
}

static Tiling estimate(const MatmulProblem &, const CpuTarget &, int64_t rows) {
  Tiling tiling;
  tiling.cost = cpu_costs::withSetup(rows, cpu_costs::tilesBeatDot,
                                     cpu_costs::matrixSpeedup);
  return tiling;
}

static Expr emit(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 RowOffer offer) {
  Matmul matmul(schedule.e, op, kernel);
  Expr rows = offer.countAccepted(matmul.rows);
  if (rows.getConstant() != 0)
    AmxInt8Kernel(schedule, matmul, offer.first, rows).emit();
  return offer.first + rows;
}

const CpuFamily qnt::amxInt8Family = {{"amx-int8", "AMX int8", findObstacle,
                                       estimate, nullptr, quantizesIntegerLhs},
                                      emit};
