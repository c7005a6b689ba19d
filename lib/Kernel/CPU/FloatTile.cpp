//===- FloatTile.cpp - The multiplier of staged floats --------------------===//

#include "FloatTile.h"

using namespace mlir;
using namespace mlir::qnt;

void FloatTile::forEachHeight(Expr rows,
                              function_ref<void(Expr, int64_t)> body) {
  Emitter &e = rows.getEmitter();
  Expr tallRows = rows - (tall - rows % tall) % tall / 2 * shorter;
  e.loop(0, tallRows, tall, [&](Expr row) { body(row, tall); });
  e.loop(tallRows, rows, shorter, [&](Expr row) { body(row, shorter); });
}

Exprs FloatTile::multiply(const CpuTarget &cpu, Expr length,
                          function_ref<void(Expr)> eachStep,
                          function_ref<Exprs()> initial) const {
  Emitter &e = length.getEmitter();
  auto addStep = [&](Expr first, Exprs sums) {
    if (eachStep)
      eachStep(first);
    for (int64_t k : llvm::seq(unroll)) {
      Exprs factors;
      for (int64_t v : llvm::seq(vectors))
        factors.push_back(
            (rhs + first * rhsStride + (k * rhsStride + v * cpu.lanes))
                .load(cpu.lanes));
      Expr *sum = sums.begin();
      for (int64_t row : llvm::seq(rows)) {
        Expr value = (lhs + first * lhsStep +
                      (row * e.index(lhsStride) + k * e.index(lhsStep)))
                         .load()
                         .splat(cpu.lanes);
        for (Expr factor : factors) {
          *sum = cpu.pin(multiplyAdd(factor, value, *sum));
          ++sum;
        }
      }
    }
    return sums;
  };
  cpu.vacateRegisters(e);
  return e.loop(0, length, unroll,
                initial
                    ? initial()
                    : Exprs(rows * vectors, e.constant(e.f32, 0, cpu.lanes)),
                addStep);
}
