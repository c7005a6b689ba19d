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

Tiling Chooser::tileBatch(int64_t rows) const {
  Tiling tiling{KernelFamily::Batch, std::min<int64_t>(rows, 32), 32, 1};
  // Columns share the loads of activations, which few rows hardly need.
  if (rows <= 8) {
    // So many blocks fill the memory system with short stretches.
    if (columns >= 4 * 32 * gpu.multiprocessors &&
        problem.rhs->mode != ModeKind::Lookup)
      return {KernelFamily::Batch, rows, 32, 4, 2};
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
  for (int64_t height = 32; height <= 256; height += 16) {
    // In cycles: the tensor cores and what they wait for, or else decoding.
    int64_t stage = std::max<int64_t>(4 * height + 60, 350);
    // Blocks work in pairs.
    int64_t waves = countGroups(countGroups(rows, height) *
                                    countGroups(columns, 2 * best.columns),
                                gpu.multiprocessors / 2);
    double cost =
        double(waves) * double(stages * stage + 400 + 4 * height) + 4000;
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
    Tiling prefill = gpu.hasWarpgroups ? chooser.tileWarpgroups(count) : chooser.tilePrefill(count);
    return prefill.cycles < batch.cycles ? prefill : batch;
  };
  SmallVector<Tiling> tilings;
  for (int64_t count :
       rows == dynamicExtent
           ? Shape{1, 8, 16, 32, 64, 128, 256, 512, usualPrefill}
           : Shape{std::max<int64_t>(rows, 1)}) {
    Tiling next = tile(count);
    next.upTo = count;
    // A kernel for more rows serves fewer about as well, unless its tile is
    // larger.
    if (!tilings.empty() && tilings.back().family == next.family &&
        (next.family == KernelFamily::Vector ||
         countGroups(tilings.back().rows, 8) == countGroups(next.rows, 8)))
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
