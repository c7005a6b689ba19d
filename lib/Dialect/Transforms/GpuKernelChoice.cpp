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
};

class Chooser {
public:
  Chooser(const MatmulProblem &problem, const GpuTarget &gpu)
      : problem(problem), gpu(gpu), plan(problem.planMma(gpu)),
        columns(problem.columns == dynamicExtent
                    ? 4096
                    : std::max<int64_t>(problem.columns, 1)),
        weightBits(PanelLayout(*problem.rhs, problem.depthIsLast).fieldBits) {}

  /// `rows` is static.
  Tiling tileVectors(int64_t rows) const;
  Tiling tileBatch(int64_t rows) const;
  Tiling tilePrefill(int64_t rows) const;

  const MatmulProblem &problem;
  const GpuTarget &gpu;
  MmaPlan plan;
  int64_t columns, weightBits;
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
  int64_t eights = countGroups(tiling.rows, 8),
          rowTiles = countGroups(rows, tiling.rows);
  // More columns share each activation, as long as all multiprocessors have
  // work.
  if (eights > 1 && rowTiles * columns >= 96 * gpu.multiprocessors)
    tiling.columns = 64;
  // The loads of a stretch take up to about 64 registers.
  int64_t perStep = plan.span * tiling.columns * weightBits / 256 +
                    eights * plan.span * plan.getOperandBytes() / 4;
  int64_t steps = countGroups(problem.depth, plan.getStepDepth());
  int64_t blocks = rowTiles * countGroups(columns, tiling.columns);
  int64_t wanted = std::clamp<int64_t>(24 * gpu.multiprocessors / blocks, 4,
                                       eights > 2 ? 8 : 16);
  double least = INFINITY;
  for (int64_t each : {8, 6, 5, 4, 3, 2, 1}) {
    for (int64_t warps = 1;
         warps <= wanted && (each == 1 || each * perStep <= 64); ++warps) {
      if (MmaPlan::countSharedBytes(tiling.rows, tiling.columns, warps) >
          gpu.sharedBytes)
        break;
      // A turn waits for memory once, and a tail costs checks in every turn.
      int64_t turns = countGroups(countGroups(steps, each), warps);
      bool sharesScales = plan.segment == wholeAxis ||
                          plan.segment <= plan.getStepDepth() ||
                          llvm::isPowerOf2_64(each);
      double cost = double(turns * (each + 4)) * (steps % each ? 1.2 : 1) *
                    (sharesScales ? 1 : 1.2);
      if (cost < least)
        std::tie(least, tiling.steps, tiling.warps) =
            std::tuple(cost, each, warps);
    }
  }
  return tiling;
}

Tiling Chooser::tilePrefill(int64_t rows) const {
  Tiling best{KernelFamily::Prefill, 16, 128, 8};
  double least = INFINITY;
  int64_t mostSums = plan.promotes() ? 128 * 128 : 256 * 128;
  int64_t stages = countGroups(problem.depth, plan.getStageDepth());
  for (int64_t width : {128, 256}) {
    for (int64_t height = 32; height * width <= mostSums; height += 16) {
      // Two stages of bytes and two of operands leave no registers for more.
      if (MmaPlan::countSharedBytes(height, width, 1) > gpu.sharedBytes ||
          (width == 256 && weightBits * plan.getStageDepth() > 512))
        break;
      // In cycles: the tensor cores, the L2 cache, and decoding.
      int64_t weightBytes = width * plan.getStageDepth() * weightBits / 8;
      double stage =
          std::max({double(height * width) / (gpu.hasWarpgroups ? 32 : 16),
                    double(height * MmaPlan::stageBytes + weightBytes) / 36,
                    3.0 * double(width)});
      int64_t waves =
          countGroups(countGroups(rows, height) * countGroups(columns, width),
                      gpu.multiprocessors);
      double cost = double(waves) * (double(stages) * (stage + 80) + 3000 +
                                     double(height * width) / 10);
      if (cost < least)
        std::tie(least, best.rows, best.columns) =
            std::tuple(cost, height, width);
    }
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
    return count > 64 && chooser.plan.suitsPrefill()
               ? chooser.tilePrefill(count)
               : chooser.tileBatch(count);
  };
  SmallVector<Tiling> tilings;
  for (int64_t count : rows == dynamicExtent
                           ? Shape{1, 8, 16, 64, 256, usualPrefill}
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
