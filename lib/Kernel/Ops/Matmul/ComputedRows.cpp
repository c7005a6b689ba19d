//===- ComputedRows.cpp - A matmul's prologue -----------------------------===//

#include "ComputedRows.h"

using namespace mlir;
using namespace mlir::qnt;

ComputedRows::ComputedRows(Emitter &e, StorageMatmulOp op)
    : e(e), extents(getExtents(e, op.getLhsExtents())),
      kind(getKind(
          op.getPrologue().back().front().back().getOperand(0).getType())) {
  ValueRange inputs = op.getPrologueInputs();
  for (auto [region, maps] :
       llvm::zip_equal(op.getPrologue(),
                       op.getPrologueMapsAttr().getAsRange<ArrayAttr>())) {
    steps.emplace_back(e, region, inputs.take_front(maps.size()), maps,
                       extents);
    inputs = inputs.drop_front(maps.size());
  }
}

void ComputedRows::compute(ArrayRef<Expr> line, Pointer to) const {
  size_t axis = line.size();
  Exprs sums;
  for (const Body &step : steps) {
    int64_t lanes = step.shortenRuns(axis, 4 * e.target.lanes);
    auto getRun = [&](Expr k) {
      Exprs position(line);
      position.push_back(k);
      return makeRun(position, lanes, extents.back(), lanes);
    };
    if (&step == &steps.back())
      return e.loop(0, extents.back(), lanes, [&](Expr k) {
        Run run = getRun(k);
        (to + k).store(decodeFloat(step.compute(run, axis, sums)[0], kind),
                       run.count);
      });
    auto addTerms = [&](Expr k, const Exprs &sofar) {
      Run run = getRun(k);
      return Exprs{sofar[0] +
                   run.fillTail(step.compute(run, axis, sums)[0], 0)};
    };
    Expr terms = e.loop(0, extents.back(), lanes, e.constant(e.f32, 0, lanes),
                        addTerms)[0];
    sums.push_back(foldLanes(terms, add));
  }
}
