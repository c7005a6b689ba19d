//===- ArgExtreme.cpp - Kernels of argmax and argmin ----------------------===//

#include "Kernels.h"

using namespace mlir;
using namespace mlir::qnt;

Expr qnt::getOrderKeys(Expr values, bool findsLeast) {
  Expr magnitude = getMagnitudeBits(values);
  Expr loses = findsLeast ? values > 0 : values < 0;
  return select(isNan(values), INT32_MAX,
                select(loses, 0 - magnitude, magnitude));
}

/// `best` is each lane's key and index so far.
static Exprs keepBetter(const Exprs &best, Expr keys, Expr indices) {
  Expr isBetter = keys > best[0];
  return {max(keys, best[0]), select(isBetter, indices, best[1])};
}

void qnt::generate(StorageArgExtremeOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  Exprs extents = getExtents(e, op.getExtents());
  size_t axis = op.getAxis();
  while (!op.getSchemeAttr() && axis + 1 < extents.size() &&
         extents.back().getConstant() == 1)
    extents.pop_back();
  Exprs lines = extents;
  SourceView source(e, op.getSource(), getSchemeOrNull(op.getSchemeAttr()),
                    extents);
  Pointer result = getPointer(e, op.getOutputs().front());
  lines[axis] = e.index(1);
  auto getWorst = [&](int64_t lanes) {
    return Exprs{e.constant(e.i32, INT32_MIN, lanes),
                 e.constant(e.i64, 0, lanes)};
  };

  auto searchColumns = [&](const Run &run) {
    auto visit = [&](Expr index, const Exprs &best) {
      Run line = run;
      line.position[axis] = index;
      return keepBetter(best, getOrderKeys(source.load(line), op.getLeast()),
                        index);
    };
    Expr found = e.loop(0, extents[axis], 1, getWorst(run.lanes), visit)[1];
    (result + linearize(e, run.position, lines))
        .store(found.to(result.getElementType()), run.count);
  };
  if (axis + 1 < extents.size() && op.getSchemeAttr())
    return schedule.forEachPlainRun(lines, source.getUnitWidth(),
                                    searchColumns);
  if (axis + 1 < extents.size())
    return schedule.forEachWidth(lines.back(), [&](int64_t lanes) {
      Shape cell(lines.size(), 1);
      cell.back() = lanes;
      schedule.forEachRun(lines, cell, searchColumns);
    });

  source.getData() = source.getData().streaming();
  Expr items = product(e, lines), length = extents.back();
  int64_t lanes = schedule.chooseRunLanes(length, 1);
  auto searchLine = [&](Expr line, const Team &team) {
    Exprs position = delinearize(line, lines);
    auto visit = [&](Expr column, const Exprs &best) {
      position.back() = column;
      Run run = makeRun(position, lanes, length, lanes);
      Expr keys = getOrderKeys(source.load(run), op.getLeast());
      return keepBetter(best, run.fillTail(keys, INT32_MIN), column);
    };
    Exprs best = e.loop(team.member * lanes, length, team.size * lanes,
                        getWorst(lanes), visit);
    auto reduce = [&](Expr values, Combine combine) {
      return team.reduce(foldLanes(values, combine), combine);
    };
    Expr key = reduce(best[0], [](Expr a, Expr b) { return max(a, b); });
    Expr winners = select(equal(best[0], key),
                          best[1] + e.iota(lanes).to(e.i64), INT64_MAX);
    Expr first = reduce(winners, [](Expr a, Expr b) { return min(a, b); });
    (result + line).store(first.to(result.getElementType()));
  };
  schedule.forEachItem(items, length, schedule.getTeamSize(items, length),
                       searchLine);
}
