//===- Search.cpp - Reductions that few terms change ----------------------===//

#include "Search.h"
#include "ScalarOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::qnt;

bool Search::applies(Block &block, size_t outputs) {
  return llvm::all_of(
      block.getArguments().take_front(outputs), [](Value carried) {
        return llvm::all_of(
            carried.getUsers(),
            llvm::IsaPred<arith::CmpFOp, arith::CmpIOp, arith::SelectOp,
                          arith::MaximumFOp, arith::MinimumFOp,
                          arith::MaxNumFOp, arith::MinNumFOp, arith::MaxSIOp,
                          arith::MinSIOp, arith::MaxUIOp, arith::MinUIOp>);
      });
}

/// For a strict comparison, whether it holds where its left side is greater.
static std::optional<bool> isGreater(Operation *op) {
  using Float = arith::CmpFPredicate;
  using Integer = arith::CmpIPredicate;
  if (auto test = dyn_cast_if_present<arith::CmpFOp>(op);
      test && llvm::is_contained({Float::OGT, Float::OLT}, test.getPredicate()))
    return test.getPredicate() == Float::OGT;
  if (auto test = dyn_cast_if_present<arith::CmpIOp>(op);
      test && !test.getLhs().getType().isInteger(1) &&
      llvm::is_contained({Integer::sgt, Integer::slt}, test.getPredicate()))
    return test.getPredicate() == Integer::sgt;
  return std::nullopt;
}

// Looks for an argmax as front ends write it:
//
//   isBetter = key > best
//   yield max(key, best), select(isBetter, index, bestIndex)
Search::Search(Emitter &e, const Body &body, Block &block, size_t outputs)
    : e(e), body(body) {
  auto carried = block.getArguments().take_front(outputs);
  ValueRange results = block.getTerminator()->getOperands();
  DenseSet<Value> varying(carried.begin(), carried.end());
  Operation *test = nullptr;
  for (Operation &op : block)
    if (llvm::any_of(op.getOperands(), [&](Value operand) {
          return varying.contains(operand);
        })) {
      varying.insert_range(op.getResults());
      test = isGreater(&op) ? &op : test;
    }
  std::optional<bool> leftWins = isGreater(test);
  if (!leftWins)
    return;
  bool isKeyFirst = !varying.contains(test->getOperand(0));
  Value term = test->getOperand(!isKeyFirst),
        best = test->getOperand(isKeyFirst);
  findsGreatest = *leftWins == isKeyFirst;
  auto follows = [&](auto output) {
    auto [before, after] = output;
    Operation *op = after.getDefiningOp();
    if (auto choice = dyn_cast_if_present<arith::SelectOp>(op))
      return choice.getCondition() == test->getResult(0) &&
             choice.getFalseValue() == before &&
             (before == best ? choice.getTrueValue() == term
                             : !varying.contains(choice.getTrueValue()));
    bool isExtreme =
        findsGreatest ? isa_and_present<arith::MaximumFOp, arith::MaxSIOp>(op)
                      : isa_and_present<arith::MinimumFOp, arith::MinSIOp>(op);
    return isExtreme && before == best &&
           llvm::is_contained(op->getOperands(), term) &&
           llvm::is_contained(op->getOperands(), best);
  };
  if (!varying.contains(term) && llvm::is_contained(carried, best) &&
      llvm::all_of(llvm::zip(carried, results), follows))
    key = term;
}

/// In which lanes all values keep their bits.
static Expr areSame(const Exprs &after, const Exprs &before) {
  Expr isSame;
  for (auto [a, b] : llvm::zip_equal(after, before)) {
    Type bits = a.getEmitter().getIntegerType(
        a.getElementType().getIntOrFloatBitWidth());
    Expr agrees = equal(a.bitcast(bits), b.bitcast(bits));
    isSame = isSame ? isSame & agrees : agrees;
  }
  return isSame;
}

static Exprs splatAll(const Exprs &values, int64_t lanes) {
  return llvm::map_to_vector<4>(values, [&](Expr x) { return x.splat(lanes); });
}

// Each lane tries its term on the outputs so far. If none changes them, neither
// would the terms in order, so the run is skipped. Others are taken in parts.
Exprs Search::skipRuns(Exprs position, Expr end, int64_t lanes,
                       const Exprs &initial) const {
  return e.loop(
      position.back(), end, lanes, initial, [&](Expr at, const Exprs &sofar) {
        position.back() = at;
        Run run = makeRun(position, lanes, end, lanes);
        Exprs before = splatAll(sofar, lanes);
        Exprs after = body.compute(run, position.size() - 1, before);
        if (lanes == 1)
          return after;
        return e.chooseAll(
            all(areSame(after, before) | ~e.firstLanes(lanes, run.count)),
            [&] { return sofar; },
            [&] {
              return skipRuns(position, min(at + lanes, end),
                              std::max<int64_t>(lanes / 8, 1), sofar);
            });
      });
}

// Finds the first stretch that holds the extreme key, and then its place there.
// Only that term needs the body. A NaN or a zero may leave a trace in `max`
// without winning, so lines with those are taken in order.
Exprs Search::jumpToExtreme(const Exprs &position, Expr length, int64_t lanes,
                            const Exprs &initial) const {
  constexpr int64_t runsPerStretch = 8;
  int64_t stretch = runsPerStretch * lanes;
  size_t axis = position.size() - 1;
  auto runAt = [&](Expr at, int64_t count) {
    Exprs moved = position;
    moved.back() = at;
    return makeRun(moved, count, length, count);
  };
  auto getKeys = [&](const Run &run) {
    return hold(body.compute(key, run, axis, splatAll(initial, run.lanes)),
                key.getType());
  };
  auto extreme = [&](Expr a, Expr b) {
    return findsGreatest ? max(a, b) : min(a, b);
  };
  bool isFloat = isa<FloatType>(key.getType());
  Expr first = getKeys(runAt(e.index(0), 1));
  // A sum carries NaNs along, which a mask would need more registers for.
  Expr clean = e.constant(e.f32, 0, lanes);
  Exprs found = e.loop(
      0, length, stretch, {first, e.index(0), clean},
      [&](Expr begin, const Exprs &sofar) {
        Exprs local = e.loop(
            begin, min(begin + stretch, length), lanes,
            {first.splat(lanes), sofar[2]}, [&](Expr at, const Exprs &within) {
              Run run = runAt(at, lanes);
              Expr keys = run.fillTail(getKeys(run), within[0]);
              return Exprs{extreme(keys, within[0]),
                           isFloat ? within[1] + keys.to(e.f32) : clean};
            });
        Expr best = foldLanes(local[0], extreme);
        Expr wins = findsGreatest ? best > sofar[0] : best < sofar[0];
        return Exprs{extreme(best, sofar[0]), select(wins, begin, sofar[1]),
                     local[1]};
      });
  Expr isPlain = isFloat ? all(~isNan(found[2])) & ~equal(found[0], 0)
                         : e.constant(e.getI1Type(), 1);
  auto takeExtreme = [&] {
    Expr none = e.constant(e.i32, INT32_MAX, lanes);
    Expr places =
        e.loop(found[1], min(found[1] + stretch, length), lanes, {none},
               [&](Expr at, const Exprs &sofar) {
                 Expr place = (at - found[1]).to(e.i32) + e.iota(lanes);
                 Expr holds = equal(getKeys(runAt(at, lanes)), found[0]);
                 return Exprs{select(holds, min(place, sofar[0]), sofar[0])};
               })[0];
    Expr place = foldLanes(places, [](Expr a, Expr b) { return min(a, b); });
    return body.compute(runAt(found[1] + place.to(e.i64), 1), axis, initial);
  };
  return e.chooseAll(isPlain, takeExtreme, [&] {
    return skipRuns(position, length, lanes, initial);
  });
}

Exprs Search::alongLine(const Exprs &position, Expr length, int64_t lanes,
                        const Exprs &initial) const {
  if (!key)
    return skipRuns(position, length, lanes, initial);
  return e.chooseAll(
      length > lanes / 2,
      [&] { return jumpToExtreme(position, length, lanes, initial); },
      [&] { return skipRuns(position, length, 1, initial); });
}

// A few rows are each tried on the outputs so far, so that none waits for the
// one before it. Only if one changes them are they taken in order.
Exprs Search::downColumns(const Run &run, size_t axis, Expr length,
                          const Exprs &initial) const {
  constexpr int64_t rows = 8;
  auto take = [&](Expr at, const Exprs &sofar) {
    Run row = run;
    row.position.back() = at;
    return body.compute(row, axis, sofar);
  };
  Expr whole = length - length % rows;
  Exprs most =
      e.loop(0, whole, rows, initial, [&](Expr at, const Exprs &sofar) {
        Expr isSame = areSame(take(at, sofar), sofar);
        for (int64_t row : llvm::seq<int64_t>(1, rows))
          isSame = isSame & areSame(take(at + row, sofar), sofar);
        return e.chooseAll(
            all(isSame | ~e.firstLanes(run.lanes, run.count)),
            [&] { return sofar; },
            [&] { return e.loop(at, at + rows, 1, sofar, take); });
      });
  return e.loop(whole, length, 1, most, take);
}
