//===- ComputedRows.cpp - A matmul's prologue -----------------------------===//

#include "ComputedRows.h"

using namespace mlir;
using namespace mlir::qnt;

ComputedRows::ComputedRows(Emitter &e, StorageMatmulOp op)
    : e(e), extents(getExtents(e, op.getLhsExtents())),
      kind(getKind(op.getLhsElementType())) {
  ValueRange inputs = op.getPrologueInputs();
  for (auto [region, maps] :
       llvm::zip_equal(op.getPrologue(),
                       op.getPrologueMapsAttr().getAsRange<ArrayAttr>())) {
    steps.emplace_back(e, region, inputs.take_front(maps.size()), maps,
                       extents);
    inputs = inputs.drop_front(maps.size());
  }
}

static Run getRun(ArrayRef<Expr> line, Expr k, int64_t lanes, Expr sizeK) {
  Exprs position(line);
  position.push_back(k);
  return makeRun(position, lanes, sizeK, lanes);
}

Exprs ComputedRows::sum(ArrayRef<Expr> line, const Team &team,
                        int64_t lanes) const {
  size_t axis = line.size();
  Exprs sums;
  for (const Body &step : ArrayRef(steps).drop_back()) {
    int64_t length = step.shortenRuns(axis, lanes);
    auto addTerms = [&](Expr k, const Exprs &sofar) {
      Run run = getRun(line, k, length, extents.back());
      return Exprs{sofar[0] +
                   run.fillTail(step.compute(run, axis, sums)[0], 0)};
    };
    Expr terms =
        e.loop(team.member * length, extents.back(), team.size * length,
               e.constant(e.f32, 0, length), addTerms)[0];
    sums.push_back(team.reduce(foldLanes(terms, add), add));
  }
  return sums;
}

Expr ComputedRows::compute(const Run &run, ArrayRef<Expr> sums) const {
  return steps.back().compute(run, run.position.size() - 1, sums)[0];
}

void ComputedRows::compute(ArrayRef<Expr> line, Pointer to) const {
  Exprs sums = sum(line, Team::alone(e), 4 * e.target.lanes);
  int64_t lanes = steps.back().shortenRuns(line.size(), 4 * e.target.lanes);
  e.loop(0, extents.back(), lanes, [&](Expr k) {
    Run run = getRun(line, k, lanes, extents.back());
    (to + k).store(decodeFloat(compute(run, sums), kind), run.count);
  });
}

SmallVector<Pointer> ComputedRows::locateInputs(ArrayRef<Expr> position) const {
  SmallVector<Pointer> places;
  for (const Body &step : steps)
    places.append(step.locateInputs(position));
  return places;
}
