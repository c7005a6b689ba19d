//===- GpuKernelChoice.cpp - The cost model of the GPU's matmuls ----------===//

#include "KernelChoice.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

struct Tiling {
  KernelFamily family;
  int64_t rows, columns, warps, steps = 1;
  /// The most rows that it is for.
  int64_t upTo = 0;
  /// An estimate, which decides between the families on tensor cores.
  double cycles = INFINITY;
};

class Chooser {
public:
  Chooser(const MatmulProblem &problem, const GpuTarget &gpu)
      : problem(problem), gpu(gpu), plan(problem.planMma(gpu)),
        columns(problem.columns == dynamicExtent
                    ? 4096
                    : std::max<int64_t>(problem.columns, 1)) {}

  /// `rows` is static.
  Tiling tileVectors(int64_t rows) const;
  Tiling tileFolded(int64_t rows) const;
  Tiling tileBatch(int64_t rows) const;
  Tiling tilePrefill(int64_t rows) const;
  Tiling tileWarpgroups(int64_t rows) const;

  const MatmulProblem &problem;
  const GpuTarget &gpu;
  MmaPlan plan;
  int64_t columns;
};

} // namespace

MmaPlan MatmulProblem::planMma(const GpuTarget &gpu) const {
  MmaPlan plan(
      lhs,
      getElementKind(op->getOperand(0).getType()).value_or(ElementKind::F32),
      *rhs, depthIsLast, depth, gpu.multipliesFp8);
  if (!gpu.hasTensorCores)
    plan.reason = "tensor cores need sm_80 or newer";
  return plan;
}

Tiling Chooser::tileVectors(int64_t rows) const {
  // A warp reads 128 of K in a step. Eight warps keep enough loads in flight,
  // unless there are so many blocks that each had better take more steps.
  int64_t steps = countGroups(problem.depth, 128), warps = 8;
  if (steps != dynamicExtent && steps < 40 &&
      (steps < warps || columns > 3 * gpu.multiprocessors * PanelLayout::rows))
    warps = steps % 5 == 0 ? 5 : 4;
  return {KernelFamily::Vector, std::min<int64_t>(rows, 4), PanelLayout::rows,
          warps};
}

/// As few as take no more turns than `most` would.
static int64_t balanceWarps(int64_t stretches, int64_t most) {
  return countGroups(stretches, countGroups(stretches, most));
}

Tiling Chooser::tileFolded(int64_t rows) const {
  // Many warps with 2 KiB of weights in flight beat fewer with more.
  int64_t depth = plan.countFoldedSteps(rows) * plan.getStepDepth();
  int64_t blocksEach = countGroups(columns, 16 * gpu.multiprocessors);
  // Several scales to a step make a long chain, which few blocks can't hide.
  bool isSerial = plan.segment < plan.getStepDepth() && blocksEach <= 2;
  int64_t folds =
      std::clamp<int64_t>(1024 / plan.weightBits / depth, 1, isSerial ? 1 : 2);
  int64_t stretches = countGroups(problem.depth, folds * depth);
  int64_t resident =
      GpuTarget::countResidentWarps(plan.countRegisters(rows, 16, folds));
  // Each block has a table to fill, and to find room for.
  int64_t least = problem.rhs->mode == ModeKind::Lookup ? 8 : 4;
  int64_t most = stretches <= (isSerial ? 20 : 10)
                     ? stretches
                     : std::max(resident / blocksEach, least);
  return {KernelFamily::Batch, rows, 16, balanceWarps(stretches, most), folds};
}

Tiling Chooser::tileBatch(int64_t rows) const {
  if (plan.countFoldedSteps(rows) > 1)
    return tileFolded(rows);
  Tiling tiling{KernelFamily::Batch, std::min<int64_t>(rows, 32), 32, 1};
  // Columns share the loads of activations, which few rows hardly need.
  if (rows <= 8) {
    // So many blocks fill the memory system with short stretches.
    if (columns >= 4 * 32 * gpu.multiprocessors &&
        problem.rhs->mode != ModeKind::Lookup)
      return plan.weightBits == 8 && !plan.isHalf()
                 ? Tiling{KernelFamily::Batch, rows, 16, 8, 4}
                 : Tiling{KernelFamily::Batch, rows, 32, 4, 2};
    tiling.columns = 16;
  }
  int64_t steps = countGroups(problem.depth, plan.getStepDepth());
  int64_t blocks =
      countGroups(rows, tiling.rows) * countGroups(columns, tiling.columns);
  int64_t blocksEach = countGroups(blocks, gpu.multiprocessors);
  double least = INFINITY;
  for (int64_t each : {5, 4, 3, 2, 1}) {
    int64_t registers = plan.countRegisters(tiling.rows, tiling.columns, each);
    int64_t resident = GpuTarget::countResidentWarps(registers);
    for (int64_t warps =
             std::min<int64_t>(countGroups(steps, each), tiling.columns / 8);
         warps <= std::min<int64_t>(resident, 16) &&
         (each == 1 || registers <= 168);
         ++warps) {
      if (MmaPlan::countSharedBytes(tiling.rows, tiling.columns, warps) >
          gpu.sharedBytes)
        break;
      // Each turn of each wave waits for memory once, and so does a wave's end.
      // A tail costs checks in every turn.
      int64_t turns = countGroups(countGroups(steps, each), warps);
      int64_t waves = countGroups(blocksEach, resident / warps);
      bool sharesScales = plan.segment == wholeAxis ||
                          plan.segment <= plan.getStepDepth() ||
                          llvm::isPowerOf2_64(each);
      double cost = double(waves * (turns * (each + 4) + 8)) *
                    (steps % each ? 1.2 : 1) * (sharesScales ? 1 : 1.2);
      if (cost < least)
        std::tie(least, tiling.steps, tiling.warps) =
            std::tuple(cost, each, warps);
    }
  }
  // A block that is alone on its multiprocessor must hide latency by itself.
  if (blocksEach == 1 && tiling.rows <= 16 && steps >= 64) {
    int64_t most = GpuTarget::countResidentWarps(
        plan.countRegisters(tiling.rows, tiling.columns, 2) -
        (problem.rhs->hasZeros() ? 8 : 16));
    tiling.steps = 2;
    tiling.warps =
        balanceWarps(countGroups(steps, 2), std::min<int64_t>(most, 24));
  }
  // With many rows, loading the activations bounds it.
  tiling.cycles = double(blocks) * double(tiling.columns * problem.depth) /
                  double(gpu.multiprocessors * (plan.isHalf() ? 12 : 20));
  return tiling;
}

Tiling Chooser::tilePrefill(int64_t rows) const {
  Tiling best{KernelFamily::Prefill, 16, 128, 8};
  // The registers bound it.
  int64_t tallest = plan.promotes() ? 64 : 128;
  int64_t stages = countGroups(problem.depth, plan.getStageDepth());
  int64_t weightBytes =
      best.columns * plan.getStageDepth() * plan.weightBits / 8;
  for (int64_t height = 32; height <= tallest; height += 32) {
    if (MmaPlan::countSharedBytes(height, best.columns, 1) > gpu.sharedBytes)
      break;
    // In cycles: the tensor cores, the L2 cache, and half of the warps' turn at
    // multiplying and then decoding.
    int64_t multiplying = height * best.columns / 16;
    int64_t stage = std::max({multiplying,
                              (height * MmaPlan::stageBytes + weightBytes) / 32,
                              multiplying / 2 + 550});
    int64_t waves = countGroups(countGroups(rows, height) *
                                    countGroups(columns, best.columns),
                                gpu.multiprocessors);
    double cost = double(waves) * double(stages * stage + 2000 + 24 * height);
    if (cost < best.cycles)
      std::tie(best.cycles, best.rows) = std::pair(cost, height);
  }
  return best;
}

Tiling Chooser::tileWarpgroups(int64_t rows) const {
  Tiling best{KernelFamily::Prefill, 16, 128, 8};
  int64_t stages = countGroups(problem.depth, plan.getStageDepth());
  bool scalesStages = plan.promotes() && plan.segment != wholeAxis;
  for (int64_t height = 32; height <= 256; height += 16) {
    // Two sets of sums leave few registers, and these heights spill.
    if (plan.promotes() && height > 176 &&
        (height % 32 != 0 || (height == 192 && scalesStages)))
      continue;
    // In cycles: the tensor cores, or else one warp's chain of decoding and
    // multiplying.
    int64_t stage = std::max(4 * height + 100,
                             (plan.isHalf() ? 560 : 470) + 3 * height / 2);
    // Blocks work in pairs.
    int64_t waves = countGroups(countGroups(rows, height) *
                                    countGroups(columns, 2 * best.columns),
                                gpu.multiprocessors / 2);
    // With scales by block, the tallest tiles take 3 us longer to finish.
    int64_t finishing =
        400 + 4 * height + (scalesStages && height > 192 ? 5000 : 0);
    double cost = double(waves) * double(stages * stage + finishing) + 4000;
    if (cost < best.cycles)
      std::tie(best.cycles, best.rows) = std::pair(cost, height);
  }
  return best;
}

KernelAttr MatmulProblem::chooseGpuKernel(const GpuTarget &gpu,
                                          bool isRepacked) const {
  constexpr int64_t usualPrefill = 2048;
  Chooser chooser(*this, gpu);
  auto tile = [&](int64_t count) {
    if (!isRepacked || !chooser.plan.reason.empty() ||
        (count == 1 && rhs->isTernary() && hasIntegerLhs))
      return chooser.tileVectors(count);
    Tiling batch = chooser.tileBatch(count);
    if (count <= 16 || !chooser.plan.suitsPrefill())
      return batch;
    Tiling prefill = gpu.hasWarpgroups ? chooser.tileWarpgroups(count)
                                       : chooser.tilePrefill(count);
    return prefill.cycles < batch.cycles ? prefill : batch;
  };
  SmallVector<Tiling> tilings;
  for (int64_t count :
       rows == dynamicExtent
           ? Shape{1, 8, 16, 32, 64, 128, 192, 256, 384, 512, usualPrefill}
           : Shape{std::max<int64_t>(rows, 1)}) {
    Tiling next = tile(count);
    next.upTo = count;
    // A kernel for more rows serves fewer about as well, unless its tile is
    // larger or the other folds its steps.
    if (!tilings.empty() && tilings.back().family == next.family &&
        (next.family == KernelFamily::Vector ||
         (countGroups(tilings.back().rows, 8) == countGroups(next.rows, 8) &&
          chooser.plan.countFoldedSteps(tilings.back().rows) == 1)))
      tilings.pop_back();
    tilings.push_back(next);
  }
  KernelAttr chain;
  for (const Tiling &tiling : llvm::reverse(tilings))
    chain = KernelAttr::get(op->getContext(), tiling.rows, tiling.columns,
                            tiling.warps, 0, 0, tiling.family, tiling.steps,
                            chain ? tiling.upTo : 0, chain);
  return chain;
}
