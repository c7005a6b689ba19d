//===- CpuSchedule.cpp - Loop nests over a CPU's threads ------------------===//

#include "CpuSchedule.h"

#include "Dialect/Storage/StorageOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "qnt/Runtime/Runtime.h"

using namespace mlir;
using namespace mlir::qnt;

Expr CpuSchedule::countTasks(Expr units, Expr elements) {
  // Some microseconds of work, against one to hand it to another thread.
  constexpr int64_t elementsPerTask = 1 << 14;
  Expr most = min(units, elements / elementsPerTask + 1);
  if (most.getConstant() == 1)
    return most;
  Expr threads = e.wrap(HostThreadsOp::create(e, e.i64).getResult());
  return min(threads, most);
}

TaskMemory CpuSchedule::allocateForTasks(Expr tasks, Type element,
                                         Operand count) {
  // Parts are two cache lines apart, since lines are fetched in pairs.
  int64_t gap = 1024 / element.getIntOrFloatBitWidth();
  Expr stride = ceilDiv(e.index(count), gap) * gap;
  return {allocate(element, tasks * stride), stride};
}

// Cores differ in speed when they are shared, so tasks come in pairs. One works
// up from the start of the pair's units and the other down from the end. Each
// has most of its half for certain, which keeps its data in its own cache from
// call to call. The rest goes in parts to whichever claims them first.
void CpuSchedule::forEachShare(Expr tasks, Expr lines, Expr length,
                               function_ref<void(Expr, Expr, Expr, Expr)> body,
                               function_ref<void(Expr, Expr)> enterLine,
                               int64_t fewestUnits) {
  TaskMemory claims;
  if (tasks.getConstant() != 1) {
    Expr pairs = ceilDiv(tasks, 2);
    claims = allocateForTasks(pairs, e.i64, 1);
    // LLVM takes quadratic time over a function with many loops.
    LLVM::MemsetOp::create(e, claims.base.getAddress().get(),
                           e.constant(e.i8, 0).get(),
                           (pairs * claims.stride * sizeof(int64_t)).get(),
                           /*isVolatile=*/false);
  }

  auto toIndex = [&](Operand value) {
    return e.index(value).to(e.getIndexType()).get();
  };
  Value zero = toIndex(0), count = toIndex(tasks), one = toIndex(1);
  auto parallel = scf::ParallelOp::create(e, zero, count, one);
  OpBuilder::InsertionGuard guard(e);
  kernelBody = parallel.getBody();
  e.setInsertionPointToStart(kernelBody);
  Expr task = claims.base ? e.index(e.wrap(parallel.getInductionVars()[0]))
                          : e.index(0);
  Expr units = lines * length, lower = task & ~int64_t(1);
  Expr first = units * lower / tasks;
  Expr size = units * min(lower + 2, tasks) / tasks - first;
  Expr isAlone = equal(lower + 1, tasks), isLower = equal(task, lower);
  auto pick = [&](int64_t fine, int64_t coarse, int64_t none) {
    return fewestUnits == 0 ? e.index(fine)
                            : select(size >= 24 * fewestUnits, fine,
                                     select(size >= 12 * fewestUnits, coarse,
                                            e.index(none)));
  };
  Expr parts = pick(24, 12, 2), openParts = pick(6, 2, 0);
  Expr certainParts = (parts - openParts) / 2;

  auto visit = [&](Expr begin, Expr end, Expr lastLine) {
    Expr divisor = max(length, 1);
    auto visitLine = [&](Expr line, const Exprs &previous) {
      if (enterLine)
        e.when(~equal(line, previous[0]), [&] { enterLine(task, line); });
      Expr start = line * length, from = max(begin - start, 0);
      body(task, line, from, min(end - start, length));
      return Exprs{line};
    };
    if (lines.getConstant() == 1)
      return visitLine(e.index(0), {lastLine})[0];
    return e.loop(begin / divisor, ceilDiv(end, divisor), 1, lastLine,
                  visitLine)[0];
  };
  if (!claims.base) {
    e.when(units > 0, [&] { visit(e.index(0), units, e.index(-1)); });
    return;
  }
  // The values that are carried: the parts done, the last line, and whether
  // there may be more to claim.
  Exprs initial = {e.index(0), e.index(-1), e.constant(e.getI1Type(), 1)};
  e.loop(
      0, select(isAlone, 1, openParts + 1), 1, initial,
      [&](Expr turn, const Exprs &state) {
        Expr isFirst = equal(turn, 0), done = state[0];
        Expr hasMore = e.choose(
            state[2] & ~isFirst,
            [&] { return claims.get(task / 2).atomicIncrement() < openParts; },
            [&] { return isFirst; });
        Expr next = select(isFirst, select(isAlone, parts, certainParts),
                           done + hasMore.toUnsigned(e.i64));
        Expr begin = first + size * select(isLower, done, parts - next) / parts;
        Expr end = first + size * select(isLower, next, parts - done) / parts;
        Expr line = e.choose(
            begin < end, [&] { return visit(begin, end, state[1]); },
            [&] { return state[1]; });
        return Exprs{next, line, hasMore};
      });
}

void CpuSchedule::forEachRun(ArrayRef<Expr> extents, ArrayRef<int64_t> cell,
                             function_ref<void(const Run &)> body) {
  Grid grid(extents, cell);
  ArrayRef<Expr> lineCounts = ArrayRef(grid.counts).drop_back();
  int64_t lanes = cell.back();
  Expr tasks = countTasks(grid.size(), product(e, extents));
  forEachShare(tasks, product(e, lineCounts), grid.counts.back(),
               [&](Expr, Expr line, Expr begin, Expr end) {
                 Exprs position = delinearize(line, lineCounts);
                 for (auto [at, step] : llvm::zip(position, cell))
                   at = at * step;
                 position.emplace_back();
                 e.loop(begin, end, 1, [&](Expr run) {
                   position.back() = run * lanes;
                   body(makeRun(position, lanes, extents.back(), lanes));
                 });
               });
}

void CpuSchedule::forEachItem(Expr items, Expr elements, int64_t,
                              function_ref<void(Expr, const Team &)> body) {
  forEachShare(countTasks(items, items * elements), e.index(1), items,
               [&](Expr, Expr, Expr begin, Expr end) {
                 Team alone = Team::alone(e);
                 e.loop(begin, end, 1, [&](Expr item) { body(item, alone); });
               });
}

Pointer CpuSchedule::getFault() { return getFaultIn(QNT_HOST); }

void CpuSchedule::raiseFault() { HostRaiseFaultOp::create(e); }
