//===- RowKernel.cpp - Matmul on tensor cores for one row -----------------===//
//
// A decoding step is a chain of such matmuls, each a few microseconds long, so
// memory must stay busy from one to the next. A block stays on its
// multiprocessor, and takes half of it. While the kernel before runs in the other
// half, the block's warps start copying weights into rings in shared memory.
//
// Once that kernel has ended, the block computes the row for itself, with any
// norm and quantizing. Its warps then take *items* in turns: one stretch of K of
// one panel each. The items' sums meet in shared memory, in a fixed order.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Families.h"
#include "PanelRing.h"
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
            int64_t warps, int64_t steps);

  MmaPlan plan;
  SlotLayout slot;
  /// Of a panel.
  int64_t stretches;
  /// The slots of each warp.
  int64_t depth;
  int64_t lineLength, termBytes;
  /// Where the parts start. The row is first.
  int64_t scales, sums, table, ring, end;
};

class RowKernel {
public:
  RowKernel(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel)
      : schedule(schedule), gpu(schedule.gpu), e(schedule.e),
        matmul(schedule, op, kernel, /*isStaged=*/false), lhs(schedule, op),
        warps(kernel.getWarps()),
        layout(MatmulProblem(op), gpu, kernel.getColumns() / P::width, warps,
               kernel.getSteps()),
        areWeightsSettled(op->hasAttr(settledWeightsAttrName)) {
 matmul.assumeOneRow();
}

  void emit(Expr applies);

private:
  Pointer locateSlot(Expr turn) const;
  void startCopy(const RingColumns &columns, Expr item, Expr turn) const;
  void writeRow(const Team &team);
  void multiply(RingColumns &columns) const;
  void emitBlock(Expr thread);

  GpuSchedule &schedule;
  const GpuTarget &gpu;
  Emitter &e;
  MmaMatmul matmul;
  LeftRows lhs;
  int64_t warps;
  RowLayout layout;
  bool areWeightsSettled;

  // Within the kernel. These numbers are `i32`.
  Pointer shared;
  Expr firstPanel, items, warp;
};
} // namespace

RowLayout::RowLayout(const MatmulProblem &problem, const GpuTarget &gpu,
                     int64_t panels, int64_t warps, int64_t steps)
    : plan(problem, gpu), slot(problem, plan, steps),
      stretches(countGroups(plan.sizeK, slot.length)),
      lineLength(countGroups(plan.sizeK, plan.span) * plan.span),
      termBytes(int64_t(llvm::alignTo(lineLength * plan.getOperandBytes(), 128))),
      scales(plan.lhsTerms * termBytes) {
  int64_t blocks =
      problem.lhs ? countGroups(plan.sizeK, getBlockExtent(*problem.lhs, 0)) : 0;
  sums = scales + int64_t(llvm::alignTo(4 * blocks, 128));
  table = sums + 4 * panels * stretches * P::width;
  bool hasTable = problem.rhs->mode == ModeKind::Lookup && plan.canBeUnscaled;
  ring = table + (hasTable ? Fragments::pairTableBytes : 0);
  // Half a multiprocessor's memory leaves the rest to the next kernel.
  int64_t room = gpu.sharedBytes * knob("ROW_ROOM", 50) / 100 - reservedSharedBytes - ring;
  depth = std::min(std::max<int64_t>(room / (warps * slot.bytes), 2),
                   countGroups(panels * stretches, warps));
  end = ring + depth * warps * slot.bytes;
}

Pointer RowKernel::locateSlot(Expr turn) const {
  return shared + layout.ring +
         (warp * layout.depth + turn) * layout.slot.bytes;
}

/// Each call ends a group of copies, so that waits can count them.
void RowKernel::startCopy(const RingColumns &columns, Expr item,
                          Expr turn) const {
  e.when(item < items, [&] {
    columns.startCopy(locateSlot(turn), firstPanel + item / layout.stretches,
                      item % layout.stretches);
  });
  gpu.endCopyGroup(e);
}

void RowKernel::writeRow(const Team &team) {
  Pointer row = shared.as(matmul.plan.isHalf() ? e.i16 : e.i8);
  Pointer scales = (shared + layout.scales).as(lhs.getScaleType());
  matmul.termStride = e.index(layout.termBytes / matmul.plan.getOperandBytes());
  lhs.visit(matmul.getLhsLine(e.index(0), e.index(0)), team, matmul.plan.span,
            matmul.getLhsForm(), scales, [&](Expr k, Expr values) {
              for (auto [term, words] : llvm::enumerate(matmul.toTerms(values)))
                (row + (k + matmul.termStride * term))
                    .as(e.i32)
                    .store(concat(matmul.arrange(words)));
            });
  matmul.activations = row;
  matmul.lineLength = e.index(layout.lineLength);
  matmul.areShared = true;
  if (matmul.lhsParameters && lhs.countScales())
    matmul.lhsParameters->scales = scales;
}

void RowKernel::multiply(RingColumns &columns) const {
  std::unique_ptr<WarpSums> sums =
      WarpSums::create(matmul, columns, e.index(0), e.index(0));
  auto takeItem = [&](Expr, const Exprs &state) {
    Expr item = state[0], turn = state[1];
    gpu.waitForCopies(e, layout.depth - 1);
    gpu.finishLoads(e);
    columns.slot = locateSlot(turn);
    Exprs totals = sums->finish(
        sums->add((item % layout.stretches).toUnsigned(e.i64),
                  matmul.kernel.getSteps(),
                  /*isAligned=*/true, sums->getEmpty(), [&] {
                    gpu.finishLoads(e);
                    startCopy(columns, item + layout.depth * warps, turn);
                  }));
    columns.storeAccumulators(
        totals, shared + layout.sums + item * (4 * P::width), P::width, 1);
    return Exprs{item + warps, select(turn < layout.depth - 1, turn + 1, 0)};
  };
  e.loop(warp, items, warps, {warp, e.constant(e.i32, 0)}, takeItem);
}

void RowKernel::emitBlock(Expr thread) {
  int64_t threads = warps * warpSize;
  schedule.fitBlocksOnMultiprocessor(
      warps <= knob("ROW_FIT", 16) && 2 * (layout.end + reservedSharedBytes) <= gpu.sharedBytes ? 2 : 1);
  shared = schedule.allocateLargeShared(layout.end);
  warp = gpu.shareInWarp(thread / warpSize);
  Team team = schedule.getTeam(thread, threads);

  // Each thread finishes one column, or a pair.
  int64_t lanes = matmul.isPaired ? 2 : 1;
  Expr zero = e.index(0), within = thread * lanes;
  Expr column = firstPanel.toUnsigned(e.i64) * P::width + within;
  Expr finishes = (within / P::width * layout.stretches < items.to(e.i64)) &
                  (column < matmul.columns);
  column = min(column, matmul.columns - lanes);
  SmallVector<Pointer> inputs =
      lhs.locateInputs(matmul.getLhsLine(zero, zero), team, matmul.plan.span);
  inputs.append(matmul.locateEpilogueInputs(zero, zero, column));

  if (!areWeightsSettled)
    schedule.awaitPreviousKernel();
  if (knob("ADMIT_ROW", 2) == 2)
    schedule.admitNextKernel();
  // A norm's gains would otherwise come from memory while all threads wait.
  for (Pointer input : inputs)
    gpu.prefetch(input);
  RingColumns columns(matmul, layout.slot, thread % warpSize);
  for (int64_t turn : llvm::seq(layout.depth))
    startCopy(columns, warp + turn * warps, e.constant(e.i32, turn));
  if (matmul.fragments->countSharedTableBytes())
    columns.shareTable(shared + layout.table, thread, threads);
  if (int64_t more = knob("ROW_L2", 0)) {
    Expr words = matmul.panels->wordCount;
    Expr from = e.index(layout.depth * warps * layout.slot.words);
    e.loop(from + thread * 2, min(items.to(e.i64) / layout.stretches * words, from + more * 16), threads * 2, [&](Expr word) {
      gpu.prefetch(matmul.panels->locateWords(firstPanel.to(e.i64), 0, word));
    });
  }

  if (areWeightsSettled)
    schedule.awaitPreviousKernel();
  if (knob("ADMIT_ROW", 2) == 1)
    schedule.admitNextKernel();
  if (knob("ROW_L1", 1))
  for (Pointer input : inputs)
    gpu.prefetchToL1(input);
  ResultScales scales(matmul, zero, column, lanes);
  writeRow(team);
  schedule.barrier();
  Expr rowScale = scales.loadRowScale(zero);
  multiply(columns);
  if (knob("ADMIT_ROW", 2) == 3)
    schedule.admitNextKernel();
  schedule.barrier();

  e.when(finishes, [&] {
    Type type = matmul.scaling == MmaMatmul::Scaling::ToResults
                    ? matmul.getAccumulatorType()
                    : e.f32;
    Pointer first = (shared + layout.sums).as(type) +
                    (within / P::width * (layout.stretches * P::width) +
                     within % P::width);
    Expr total = first.load(lanes);
    for (int64_t stretch = 1; stretch < layout.stretches; ++stretch)
      total = total + (first + stretch * P::width).load(lanes);
    matmul.storeColumns(zero, zero, column,
                        scales.apply(total, scales.getColumnScales(), rowScale),
                        e.index(lanes));
  });
}

void RowKernel::emit(Expr applies) {
  int64_t panels =
      countGroups(matmul.columns.getConstant().value_or(0), P::width);
  // Every multiprocessor gets the same number of blocks, if there are enough.
  int64_t blocks = std::min(
      panels, countGroups(panels, gpu.multiprocessors *
                                      (matmul.kernel.getColumns() / P::width)) *
                  gpu.multiprocessors);
  schedule.launchEarly(
      select(applies, e.index(blocks), 0), warps * warpSize,
      [&](Expr block, Expr thread) {
        firstPanel = (block * panels / blocks).to(e.i32);
        Expr end = ((block + 1) * panels / blocks).to(e.i32);
        items = (end - firstPanel) * layout.stretches;
        emitBlock(thread);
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
  return suits && knob("ROW", 1) ? "" : otherFormats;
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
                   kernel.getWarps(), kernel.getSteps());
  if (!layout.slot.isRegular)
    return "its steps don't suit the blocks along K";
  return layout.end + reservedSharedBytes > gpu.sharedBytes
             ? "it doesn't fit in shared memory"
             : "";
}

static Tiling estimate(const MatmulProblem &problem, const GpuTarget &gpu,
                       int64_t rows) {
  if (rows != 1)
    return {};
  MmaPlan plan(problem, gpu);
  int64_t warps = knob("ROW_WARPS", 16), all = countGroups(problem.columns, P::width);
  int64_t kPerFold = plan.countFoldedSteps(1) * plan.getKPerStep();
  int64_t steps =
      std::clamp<int64_t>(knob("ROW_BITS", columnBitsInFlight) / plan.weightBits / kPerFold, 1, 16);
  int64_t panels = countGroups(all, gpu.multiprocessors);
  // Where there is little work, shorter stretches give each warp some.
  while (steps > 1 &&
         panels * countGroups(problem.sizeK, steps / 2 * kPerFold) <= warps * knob("ROW_LITTLE", 1))
    steps /= 2;
  int64_t stretches = countGroups(problem.sizeK, steps * kPerFold);
  int64_t most = std::clamp<int64_t>(mostRowItems / stretches, 1, 2 * warps);
  panels = countGroups(panels, countGroups(panels, most));
  RowLayout layout(problem, gpu, panels, warps, steps);
  bool suits = layout.slot.isRegular &&
               layout.end + reservedSharedBytes <= gpu.sharedBytes;
  return {1, panels * P::width, warps, steps, suits ? 0 : INFINITY,
          /*isForJustTheseRows=*/true};
}

static void emit(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 CallOffer offer) {
  RowKernel(schedule, op, kernel).emit(offer.applies);
}

const GpuFamily qnt::rowFamily = {
    {"row", "tensor-core row", findObstacle, estimate, checkTiling,
     quantizesRows},
    emit};
