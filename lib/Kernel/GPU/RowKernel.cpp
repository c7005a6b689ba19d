//===- RowKernel.cpp - Matmul on tensor cores for one row -----------------===//
//
// A decoding step is a chain of such matmuls, each a few microseconds long, so
// a launch for a norm would cost as much as one of them. Here each
// multiprocessor has one block, which computes the row for itself, with any
// norm and quantizing. Its first weights are on their way to the L2 cache
// meanwhile.
//
// Its warps then take *items* in turns: one stretch of K of one panel each. The
// items' sums meet in shared memory, in a fixed order.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Families.h"
#include "TileWriter.h"
#include "WarpSums.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::gpu_costs;

using P = PanelLayout;

namespace {
/// How a block divides its shared memory. All sizes are in bytes.
struct RowLayout {
  RowLayout(const MatmulProblem &problem, const GpuTarget &gpu, int64_t panels,
            int64_t steps);

  bool fits(const GpuTarget &gpu) const {
    return end + reservedSharedBytes <= gpu.sharedBytes;
  }

  MmaPlan plan;
  /// The stretches of K that a panel is cut into.
  int64_t stretches;
  int64_t lineLength, termBytes;
  /// Where the parts start. The row is first.
  int64_t scales, sums, table, end;
};

class RowKernel {
public:
  RowKernel(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel)
      : schedule(schedule), gpu(schedule.gpu), e(schedule.e),
        matmul(schedule, op, kernel, /*isStaged=*/false), lhs(schedule, op),
        warps(kernel.getWarps()),
        layout(MatmulProblem(op), gpu, kernel.getColumns() / P::width,
               kernel.getSteps()),
        runLanes(LeftRows::areComputed(op) &&
                         matmul.plan.sizeK <= 4 * warpSize * warps
                     ? 4
                     : std::min<int64_t>(8, matmul.plan.span)) {
    matmul.assumeOneRow();
  }

  void emit(Expr applies);

private:
  void prefetchWeights() const;
  void writeRow(const Team &team);
  void multiply(PanelColumns &columns) const;
  Expr addStretches(Expr column, int64_t lanes) const;
  void emitBlock();

  GpuSchedule &schedule;
  const GpuTarget &gpu;
  Emitter &e;
  MmaMatmul matmul;
  LeftRows lhs;
  int64_t warps;
  RowLayout layout;
  /// Short runs spread the work on the row over many threads.
  int64_t runLanes;

  // Within the kernel.
  Pointer shared;
  Expr thread, warp, firstPanel, panels;
};
} // namespace

RowLayout::RowLayout(const MatmulProblem &problem, const GpuTarget &gpu,
                     int64_t panels, int64_t steps)
    : plan(problem, gpu),
      stretches(countGroups(plan.sizeK, steps * plan.getKPerFold(1))),
      lineLength(countGroups(plan.sizeK, plan.span) * plan.span),
      termBytes(
          int64_t(llvm::alignTo(lineLength * plan.getOperandBytes(), 128))),
      scales(plan.lhsTerms * termBytes) {
  int64_t blocks =
      problem.lhs ? countGroups(plan.sizeK, getBlockExtent(*problem.lhs, 0))
                  : 0;
  sums = scales + int64_t(llvm::alignTo(4 * blocks, 128));
  table = sums + 4 * panels * stretches * P::width;
  bool hasTable = problem.rhs->mode == ModeKind::Lookup && plan.canBeUnscaled;
  end = table + (hasTable ? Fragments::pairTableBytes : 0);
}

/// Each warp asks for a part of the first bytes of every plane.
void RowKernel::prefetchWeights() const {
  const PanelView &view = *matmul.panels;
  // With more, the loads of the activations would queue behind these.
  constexpr int64_t bytesEach = 2048;
  SmallVector<PanelView::Lines, 3> planes = {
      {view.words, view.storedCount, {}}};
  llvm::append_range(planes, view.getParameterPlanes());
  for (auto [plane, count, alongK] : planes) {
    Expr panelBytes =
        count * (P::width * plane.getElementType().getIntOrFloatBitWidth() / 8);
    Expr own = warp * bytesEach;
    gpu.prefetch(plane.as(e.i8) + (firstPanel * panelBytes + own),
                 min(panels * panelBytes - own, bytesEach), thread % warpSize);
  }
}

void RowKernel::writeRow(const Team &team) {
  Pointer row = shared.as(matmul.plan.isHalf() ? e.i16 : e.i8);
  Pointer scales = (shared + layout.scales).as(lhs.getScaleType());
  matmul.termStride = e.index(layout.termBytes / matmul.plan.getOperandBytes());
  lhs.visit(matmul.getLhsLine(e.index(0), e.index(0)), team, runLanes,
            matmul.getLhsForm(), scales, [&](Expr k, Expr values) {
              for (auto [term, words] : llvm::enumerate(matmul.toTerms(values)))
                matmul.fragments->storeArranged(
                    words, row + matmul.termStride * term, k);
            });
  // Loads take whole spans, so the last one is padded with zeros.
  if (auto end = int64_t(llvm::alignTo(matmul.plan.sizeK, runLanes));
      end < layout.lineLength)
    e.loop(team.member + end, layout.lineLength, team.size, [&](Expr k) {
      for (int64_t term : llvm::seq(matmul.plan.lhsTerms))
        (row + (matmul.fragments->findPlace(k) + matmul.termStride * term))
            .store(e.constant(row.getElementType(), 0));
    });
  matmul.activations = row;
  matmul.lineLength = e.index(layout.lineLength);
  matmul.areShared = true;
  if (matmul.lhsParameters && lhs.countScales())
    matmul.lhsParameters->scales = scales;
}

void RowKernel::multiply(PanelColumns &columns) const {
  Expr zero = e.index(0);
  std::unique_ptr<WarpSums> sums =
      WarpSums::create(matmul, columns, zero, zero);
  // Dividing is much shorter in 32 bits.
  Expr first = warp.to(e.i32), items = (panels * layout.stretches).to(e.i32);
  e.loop(first, items, warps, {first}, [&](Expr, const Exprs &state) {
    Expr item = state[0];
    columns.moveTo(zero,
                   (firstPanel + (item / layout.stretches).toUnsigned(e.i64)) *
                       P::width);
    Exprs totals = sums->finish(sums->add(
        (item % layout.stretches).toUnsigned(e.i64), matmul.kernel.getSteps(),
        /*isAligned=*/true, sums->getEmpty()));
    columns.storeAccumulators(
        totals, shared + layout.sums + item * (4 * P::width), P::width, 1);
    return Exprs{item + warps};
  });
}

/// `column` is within the block.
Expr RowKernel::addStretches(Expr column, int64_t lanes) const {
  Type type = matmul.getTotalType();
  Pointer first =
      (shared + layout.sums).as(type) +
      (column / P::width * (layout.stretches * P::width) + column % P::width);
  Expr total = first.load(lanes);
  for (int64_t stretch = 1; stretch < layout.stretches; ++stretch)
    total = total + (first + stretch * P::width).load(lanes);
  return total;
}

void RowKernel::emitBlock() {
  int64_t threads = warps * warpSize;
  schedule.fitBlocksOnMultiprocessor(1);
  shared = schedule.allocateLargeShared(layout.end);
  Team team = schedule.getTeam(thread, threads);
  // Each thread finishes one column, or a pair.
  int64_t lanes = matmul.isPaired ? 2 : 1;
  Expr zero = e.index(0), within = thread * lanes;
  Expr column = firstPanel * P::width + within;
  Expr finishes = (within < panels * P::width) & (column < matmul.columns);
  column = min(column, matmul.columns - lanes);

  schedule.admitNextKernel();
  // A norm's gains would otherwise come from memory while all threads wait.
  // Many requests for one line are slow, so one block asks.
  e.when(equal(firstPanel, 0), [&] {
    for (Pointer input :
         lhs.locateInputs(matmul.getLhsLine(zero, zero), team, runLanes))
      gpu.prefetch(input);
  });
  prefetchWeights();
  schedule.awaitPreviousKernel();

  ResultScales scales(matmul, zero, column, lanes);
  PanelColumns columns(matmul, P::width, thread % warpSize);
  if (matmul.fragments->countSharedTableBytes())
    columns.shareTable(shared + layout.table, thread, threads);
  writeRow(team);
  schedule.barrier();
  Expr rowScale = scales.loadRowScale(zero);
  e.when(finishes, [&] {
    for (Pointer input : matmul.locateEpilogueInputs(zero, zero, column))
      gpu.prefetchToL1(input);
  });
  multiply(columns);
  schedule.barrier();
  e.when(finishes, [&] {
    matmul.storeColumns(zero, zero, column,
                        scales.apply(addStretches(within, lanes),
                                     scales.getColumnScales(), rowScale),
                        e.index(lanes));
  });
}

void RowKernel::emit(Expr applies) {
  int64_t all = countGroups(matmul.columns.getConstant().value_or(0), P::width);
  // Every multiprocessor gets the same number of blocks, if there are enough.
  int64_t blocks = std::min(
      all, countGroups(all, gpu.multiprocessors *
                                (matmul.kernel.getColumns() / P::width)) *
               gpu.multiprocessors);
  schedule.launchEarly(
      select(applies, e.index(blocks), 0), warps * warpSize,
      [&](Expr block, Expr index) {
        thread = index;
        warp = gpu.shareInWarp(thread / warpSize).toUnsigned(e.i64);
        // In 64 bits, `ptxas` 13.0 gets this difference wrong for block 0.
        Expr first = (block * all / blocks).to(e.i32);
        firstPanel = first.toUnsigned(e.i64);
        panels =
            (((block + 1) * all / blocks).to(e.i32) - first).toUnsigned(e.i64);
        emitBlock();
      });
}

static StringRef findObstacle(const MatmulProblem &problem,
                              const GpuTarget &gpu) {
  MmaPlan plan(problem, gpu);
  // The batch kernel takes these, or says why it doesn't.
  bool suits = plan.reason.empty() && !plan.isPlain && !problem.hasRhsBatches &&
               (problem.rows == 1 || problem.rows == dynamicExtent) &&
               problem.columns > 0 && isAtMost(problem.columns, INT32_MAX) &&
               problem.sizeK > 0 && isAtMost(problem.sizeK, longestRow);
  return suits ? "" : otherFormats;
}

static StringRef checkTiling(const MatmulProblem &problem, const GpuTarget &gpu,
                             KernelAttr kernel) {
  if (kernel.getRows() != 1 || (problem.rows != 1 && kernel.getUpTo() != 1))
    return "it is only for calls of one row";
  if (!isWithin(kernel.getWarps(), 1, 32) ||
      !llvm::isPowerOf2_32(kernel.getWarps()) ||
      !isWithin(kernel.getSteps(), 1, 16) ||
      !isWithin(kernel.getColumns(), 1, kernel.getWarps() * warpSize) ||
      kernel.getColumns() % P::width != 0)
    return "expected a power of two of warps up to 32, 1 to 16 steps, and "
           "columns in multiples of 16, at most one for each thread";
  RowLayout layout(problem, gpu, kernel.getColumns() / P::width,
                   kernel.getSteps());
  return layout.fits(gpu) ? "" : "it doesn't fit in shared memory";
}

static Tiling estimate(const MatmulProblem &problem, const GpuTarget &gpu,
                       int64_t rows) {
  if (rows != 1)
    return {};
  MmaPlan plan(problem, gpu);
  int64_t warps = rowWarps, all = countGroups(problem.columns, P::width);
  int64_t kPerFold = plan.getKPerFold(1);
  int64_t steps = std::clamp<int64_t>(
      columnBitsInFlight / plan.weightBits / kPerFold, 1, 16);
  int64_t panels = countGroups(all, gpu.multiprocessors);
  // Where there is little work, shorter stretches give each warp some.
  while (steps > 1 &&
         panels * countGroups(problem.sizeK, steps / 2 * kPerFold) <= warps)
    steps /= 2;
  int64_t stretches = countGroups(problem.sizeK, steps * kPerFold);
  int64_t most = std::clamp<int64_t>(mostRowItems / stretches, 1, 2 * warps);
  panels = countGroups(panels, countGroups(panels, most));
  RowLayout layout(problem, gpu, panels, steps);
  // A matmul on its own is faster in the batch kernel.
  bool suits = problem.isLhsMadeHere && layout.fits(gpu);
  return {1,
          panels * P::width,
          warps,
          steps,
          suits ? 0 : INFINITY,
          /*isForJustTheseRows=*/true};
}

static void emit(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 CallOffer offer) {
  RowKernel(schedule, op, kernel).emit(offer.applies);
}

const GpuFamily qnt::rowFamily = {{"row", "tensor-core row", findObstacle,
                                   estimate, checkTiling, quantizesRows},
                                  emit};
