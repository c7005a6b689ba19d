//===- CpuSchedule.cpp - Loop nests over a CPU's threads ------------------===//

#include "CpuSchedule.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "qnt/Dialect/IR/InternalOps.h"

using namespace mlir;
using namespace mlir::qnt;

Expr CpuSchedule::countTasks(Expr units, Expr elements) {
  // Some microseconds of work, against one to hand it to another thread.
  constexpr int64_t elementsPerTask = 1 << 14;
  Expr threads = e.wrap(
      HostQueryOp::create(e, e.i64, "qnt_rt_threads", ValueRange()).getResult());
  return min(threads, min(units, elements / elementsPerTask + 1));
}

TaskMemory CpuSchedule::allocateForTasks(Expr tasks, Type element,
                                         Operand count) {
  // Parts are two cache lines apart, since lines are fetched in pairs.
  int64_t gap = 1024 / element.getIntOrFloatBitWidth();
  Expr stride = ceilDiv(e.index(count), gap) * gap;
  return {allocate(element, tasks * stride), stride};
}

void CpuSchedule::forEachShare(
    Expr tasks, Expr lines, Expr length,
    function_ref<void(Expr, Expr, Expr, Expr)> body) {
  auto toIndex = [&](Operand value) {
    return e.index(value).to(e.getIndexType()).get();
  };
  Value zero = toIndex(0), count = toIndex(tasks), one = toIndex(1);
  auto parallel = scf::ParallelOp::create(e, zero, count, one);
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToStart(parallel.getBody());
  Expr task = e.index(e.wrap(parallel.getInductionVars()[0]));
  Expr units = lines * length;
  Expr begin = units * task / tasks, end = units * (task + 1) / tasks;
  if (lines.getConstant() == 1)
    return body(task, e.index(0), begin, end);
  Expr divisor = max(length, 1);
  e.loop(begin / divisor, ceilDiv(end, divisor), 1, [&](Expr line) {
    Expr start = line * length;
    Expr first = max(begin - start, 0);
    body(task, line, first, min(end - start, length));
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
                 Team alone{1, e.index(0),
                            [](Expr value, Combine) { return value; }};
                 e.loop(begin, end, 1, [&](Expr item) { body(item, alone); });
               });
}
