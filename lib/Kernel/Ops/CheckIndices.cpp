//===- CheckIndices.cpp - Indices that come from data ---------------------===//

#include "Kernels.h"

using namespace mlir;
using namespace mlir::qnt;

void qnt::recordBadIndex(Pointer fault, Expr indices, Expr isOutside,
                         Expr extent, qnt_rt_subject subject) {
  Emitter &e = indices.getEmitter();
  e.when(~all(~isOutside), [&] {
    fault.store(e.index(int(subject)));
    (fault + 1).store(foldLanes(select(isOutside, indices, INT64_MIN),
                                [](Expr a, Expr b) { return max(a, b); }));
    (fault + 2).store(extent);
  });
}

void qnt::checkIndices(Schedule &schedule, Pointer indices, Expr count,
                       ArrayRef<Expr> limits, qnt_rt_subject subject,
                       Pointer isBad) {
  Emitter &e = schedule.e;
  Pointer fault = schedule.getFault();
  auto check = [&](const Run &run) {
    Expr values =
        (indices + run.getColumn()).load(run.lanes, run.count).to(e.i64);
    Expr which =
        (run.getColumn() + e.iota(run.lanes).to(e.i64)) % limits.size();
    Expr isAnyBad = e.constant(e.getI1Type(), 0);
    for (auto [index, limit] : llvm::enumerate(limits)) {
      Expr isOutside = ((values < 0) | (values >= limit)) &
                       equal(which, index) & e.firstLanes(run.lanes, run.count);
      isAnyBad = isAnyBad | ~all(~isOutside);
      recordBadIndex(fault, values, isOutside, limit, subject);
    }
    return isAnyBad;
  };
  auto note = [&](Expr isAnyBad) { isBad.store(isAnyBad.toUnsigned(e.i32)); };
  Expr none = e.constant(e.getI1Type(), 0);
  // A decoder's few positions don't repay a second kernel.
  if (count.getConstant().value_or(INT64_MAX) <= 64) {
    schedule.once([&] {
      note(e.loop(0, count, 1, none, [&](Expr at, const Exprs &sofar) {
        return Exprs{sofar[0] | check({{at}, 1, e.index(1), 1})};
      })[0]);
    });
  } else {
    schedule.once([&] { note(none); });
    schedule.forEachPlainRun(count, 1, [&](const Run &run) {
      e.when(check(run), [&] { note(~none); });
    });
  }
  schedule.raiseFault();
}

void qnt::generate(StorageCheckIndicesOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  checkIndices(schedule, getPointer(e, op.getIndices()),
               product(e, getExtents(e, op.getExtents())),
               getExtents(e, op.getLimits()), qnt_rt_subject(op.getSubject()),
               getPointer(e, op.getOutputs().front()));
}
