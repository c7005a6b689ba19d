//===- AttentionKernels.cpp - Choosing a kernel of attention --------------===//

#include "AttentionKernels.h"
#include "FloatTile.h"

using namespace mlir;
using namespace mlir::qnt;

Exprs qnt::forEachVector(const CpuTarget &cpu, Expr width, Exprs carried,
                         function_ref<Exprs(Expr, Exprs)> body) {
  Emitter &e = width.getEmitter();
  int64_t known = width.getConstant().value_or(INT64_MAX);
  if (known > 8 * cpu.lanes)
    return e.loop(0, width, cpu.lanes, carried, body);
  for (int64_t column = 0; column < known; column += cpu.lanes)
    carried = body(e.index(column), carried);
  return carried;
}

int64_t qnt::countTileQueries(const CpuTarget &cpu) {
  return FloatTile::countVectors(cpu) * cpu.lanes;
}

Expr qnt::countTasks(CpuSchedule &schedule, const Attention &attention,
                     Expr queries, Expr units) {
  constexpr int64_t productsPerElement = 4;
  // More than this would wake no more threads, and might overflow.
  constexpr int64_t plenty = 1 << 24;
  Expr scores = min(attention.batches * attention.heads * queries, plenty) *
                min(attention.capacity, plenty);
  return schedule.countTasks(
      units, min(scores, plenty) * (attention.keyWidth + attention.valueWidth) /
                 productsPerElement);
}

void CpuSchedule::emitAttention(StorageAttentionOp op) {
  Attention attention(e, op);
  Expr all = attention.queries;
  // Few queries would leave lanes of a tile empty, and threads without work.
  Expr areFew = (all * attention.groupSize < countTileQueries(cpu) * 3 / 4) |
                equal(all, 1);
  Expr few = select(areFew, all, 0), many = select(areFew, 0, all);
  attention.withChecks(*this, [&] {
    if (few.getConstant() != 0)
      emitFewQueries(*this, attention, few);
    if (many.getConstant() != 0)
      emitManyQueries(*this, attention, many);
  });
}
