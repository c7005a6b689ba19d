//===- BatchTiling.cpp - Choosing the batch kernel's tiles ----------------===//
//
// For few rows the kernel is bound by memory, so these rules keep enough loads
// in flight. Their thresholds, in Costs.h, are where the best tiling changes in
// the sweep of `tools/scripts/fit_costs.py gpu`.
//
//===----------------------------------------------------------------------===//

#include "BatchTiling.h"
#include "Costs.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::gpu_costs;

namespace {

struct Tiler {
  Tiling tileFolded() const;
  Tiling tileHalvesByLine() const;
  Tiling tileSteps() const;
  void searchSteps(Tiling &tiling, int64_t blocksEach) const;
  bool hasTable() const {
    return problem.rhs && problem.rhs->mode == ModeKind::Lookup;
  }

  const MatmulProblem &problem;
  const GpuTarget &gpu;
  int64_t rows;
  MmaPlan plan{problem, gpu};
  int64_t columns = guess(problem.columns), sizeK = guess(problem.sizeK);
};

} // namespace

/// The fewest warps that get through the stretches in as many turns as `most`
/// warps do. More would only idle in the last turn.
static int64_t balanceWarps(int64_t stretches, int64_t most) {
  return countGroups(stretches, countGroups(stretches, most));
}

Tiling Tiler::tileFolded() const {
  int64_t kPerFold = plan.getKPerFold(rows);
  int64_t blocksEach = countGroups(columns, 16 * gpu.multiprocessors);
  bool isSerial =
      plan.segment < plan.getKPerStep() && blocksEach <= mostSerialBlocks;
  int64_t folds = std::clamp<int64_t>(
      columnBitsInFlight / plan.weightBits / kPerFold, 1, isSerial ? 1 : 2);
  int64_t stretches = countGroups(sizeK, folds * kPerFold);
  int64_t resident =
      GpuTarget::countResidentWarps(plan.countRegisters(rows, 16, folds));
  int64_t least = hasTable() ? fewestLookupWarps : fewestFoldingWarps;
  int64_t most =
      stretches <= (isSerial ? mostOwnSerialStretches : mostOwnStretches)
          ? stretches
          : std::max(resident / blocksEach, least);
  return {rows,  16, balanceWarps(stretches, most),
          folds, 0,  /*isForJustTheseRows=*/true};
}

/// Finds the warps, and the steps that each loads at once, with the fewest
/// waits for memory.
void Tiler::searchSteps(Tiling &tiling, int64_t blocksEach) const {
  int64_t steps = countGroups(sizeK, plan.getKPerStep());
  double least = INFINITY;
  for (int64_t each : {5, 4, 3, 2, 1}) {
    int64_t registers = plan.countRegisters(tiling.rows, tiling.columns, each);
    int64_t resident = GpuTarget::countResidentWarps(registers);
    for (int64_t warps =
             std::min<int64_t>(countGroups(steps, each), tiling.columns / 8);
         warps <= std::min<int64_t>(resident, 16) &&
         (each == 1 || registers <= mostRegisters);
         ++warps) {
      if (MmaPlan::countSharedBytes(tiling.rows, tiling.columns, warps) >
          gpu.sharedBytes)
        break;
      int64_t turns = countGroups(countGroups(steps, each), warps);
      int64_t waves = countGroups(blocksEach, resident / warps);
      bool sharesScales = plan.segment == wholeAxis ||
                          plan.segment <= plan.getKPerStep() ||
                          llvm::isPowerOf2_64(each);
      double cost =
          double(waves * (turns * (each + turnLatency) + waveLatency)) *
          (steps % each ? irregularSteps : 1) *
          (sharesScales ? 1 : irregularSteps);
      if (cost < least)
        std::tie(least, tiling.steps, tiling.warps) =
            std::tuple(cost, each, warps);
    }
  }
}

/// In [K, N], a line's 16-bit floats are loaded faster the more of them a tile
/// has. So tiles are the widest that leave one for each multiprocessor.
Tiling Tiler::tileHalvesByLine() const {
  auto width = std::clamp<int64_t>(
      llvm::bit_floor(uint64_t(columns / gpu.multiprocessors)), 32, 128);
  return {rows, width, width == 32 ? 16 : 8, 1};
}

Tiling Tiler::tileSteps() const {
  if (plan.isPlain && plan.isHalf() && !plan.kIsLast &&
      rows <= mostMemoryBoundRows)
    return tileHalvesByLine();
  // Split activations are two or three times the bytes, so wider tiles pay.
  if (plan.lhsTerms > 1 && isWithin(rows, 9, mostMemoryBoundRows) &&
      columns >= 64 * gpu.multiprocessors)
    return {rows, 64, 8, 1};
  Tiling tiling{std::min<int64_t>(rows, 32), 32};
  // Columns share the loads of activations, which few rows hardly need. In
  // [K, N], they also make each line's loads longer.
  if (rows <= 8 && (!plan.isPlain || plan.kIsLast)) {
    if (columns >= saturatingBlocks * 32 * gpu.multiprocessors && !hasTable() &&
        !plan.isPlain)
      return plan.weightBits == 8 && !plan.isHalf() ? Tiling{rows, 16, 8, 4}
                                                    : Tiling{rows, 32, 4, 2};
    tiling.columns = 16;
  }
  int64_t steps = countGroups(sizeK, plan.getKPerStep());
  int64_t blocksEach = countGroups(countGroups(rows, tiling.rows) *
                                       countGroups(columns, tiling.columns),
                                   gpu.multiprocessors);
  searchSteps(tiling, blocksEach);
  if (blocksEach == 1 && tiling.rows <= mostMemoryBoundRows &&
      steps >= fewestLoneSteps && !plan.isPlain) {
    int64_t most = GpuTarget::countResidentWarps(
        plan.countRegisters(tiling.rows, tiling.columns, 2) -
        (problem.rhs->hasZeros() ? 8 : 16));
    tiling.steps = 2;
    tiling.warps =
        balanceWarps(countGroups(steps, 2), std::min(most, mostLoneWarps));
  }
  return tiling;
}

Tiling qnt::tileBatch(const MatmulProblem &problem, const GpuTarget &gpu,
                      int64_t rows) {
  Tiler tiler{problem, gpu, rows};
  const MmaPlan &plan = tiler.plan;
  Tiling tiling =
      plan.countFoldedSteps(rows) > 1 ? tiler.tileFolded() : tiler.tileSteps();
  int64_t blocks = countGroups(rows, tiling.rows) *
                   countGroups(tiler.columns, tiling.columns);
  int64_t speed =
      plan.getOperandBytes() == 1 ? byteWeightsPerCycle : wideWeightsPerCycle;
  tiling.cost = double(blocks) * double(tiling.columns * tiler.sizeK) /
                double(gpu.multiprocessors * speed);
  if (plan.operand == ElementKind::F32)
    tiling.cost *= splitProducts;
  tiling.cost *= double(plan.lhsTerms);
  return tiling;
}

StringRef qnt::checkBatchTiling(const MatmulProblem &, const GpuTarget &gpu,
                                KernelAttr kernel) {
  if (!isWithin(kernel.getRows(), 1, 64) ||
      !isWithin(kernel.getColumns(), 16, 128) ||
      !llvm::isPowerOf2_32(kernel.getColumns()) ||
      !isWithin(kernel.getWarps(), 1, 32) ||
      !isWithin(kernel.getSteps(), 1, 16))
    return "expected 1 to 64 rows, 16, 32, 64 or 128 columns, 1 to 32 warps "
           "and 1 to 16 steps";
  return MmaPlan::countSharedBytes(kernel.getRows(), kernel.getColumns(),
                                   kernel.getWarps()) > gpu.sharedBytes
             ? "its sums don't fit in shared memory"
             : "";
}
