//===- ScalarAttention.cpp - Attention, a warp for each query -------------===//
//
// Each thread takes every 32nd key, with an online softmax of its own. The warp
// then joins the 32 parts.
//
//===----------------------------------------------------------------------===//

#include "AttentionKernels.h"

using namespace mlir;
using namespace mlir::qnt;

/// The columns of the result that one warp computes, in runs.
static constexpr int64_t lanes = 16, mostRuns = 4;

/// One thread's peak, total and runs of sums, with one more key.
static Exprs addKey(const Attention &attention, const Query &query,
                    Expr firstColumn, Expr key, Exprs part) {
  Emitter &e = attention.e;
  Expr group = query.head / attention.groupSize;
  auto multiply = [&](Expr column, const Exprs &sofar) {
    return Exprs{multiplyAdd(attention.loadQuery(query, column, lanes),
                             attention.loadLine(attention.keys, query.batch,
                                                group, key, column, lanes),
                             sofar[0])};
  };
  Expr score =
      attention.cap(foldLanes(e.loop(0, attention.keyWidth, lanes,
                                     e.constant(e.f32, 0, lanes), multiply)[0],
                              add));
  if (attention.hasMask())
    score = addBias(score, attention.loadBias(query, key, 1, e.index(1)));
  Expr peak = max(score, part[0]);
  Expr kept = getShare(part[0], peak), share = getShare(score, peak);
  part[0] = peak;
  part[1] = multiplyAdd(part[1], kept, share);
  for (auto [run, sums] : llvm::enumerate(llvm::drop_begin(part, 2))) {
    // Runs past the end repeat the first.
    Expr column = firstColumn + run * lanes;
    column = select(column < attention.valueWidth, column, firstColumn);
    sums = multiplyAdd(attention.loadLine(attention.values, query.batch, group,
                                          key, column, lanes),
                       share, sums * kept);
  }
  return part;
}

void qnt::emitScalarAttention(GpuSchedule &schedule, const Attention &attention,
                              Expr applies) {
  Emitter &e = schedule.e;
  int64_t runs = std::clamp<int64_t>(
      llvm::divideCeilSigned(attention.valueWidth.getConstant().value_or(64),
                             lanes),
      1, mostRuns);
  Exprs grid = {attention.batches, attention.heads, attention.queries,
                ceilDiv(attention.valueWidth, runs * lanes)};
  auto attend = [&](Expr item, const Team &team) {
    Exprs at = delinearize(item, grid);
    Query query{at[0], at[1], at[2]};
    Expr firstColumn = at[3] * (runs * lanes);
    KeyRange keys = attention.findKeys(query.batch, query.index);
    Exprs part = {e.constant(e.f32, lowestPeak), e.constant(e.f32, 0)};
    part.append(runs, e.constant(e.f32, 0, lanes));
    part = e.loop(keys.begin + team.member, keys.end, team.size, part,
                  [&](Expr key, const Exprs &sofar) {
                    return addKey(attention, query, firstColumn, key, sofar);
                  });
    Expr peak = team.reduce(part[0], [](Expr a, Expr b) { return max(a, b); });
    Expr kept = getShare(part[0], peak);
    Expr total = team.reduce(part[1] * kept, add);
    for (int64_t run : llvm::seq(runs)) {
      Exprs sums;
      for (int64_t lane : llvm::seq(lanes))
        sums.push_back(team.reduce(part[2 + run].lane(lane) * kept, add));
      Expr column = firstColumn + run * lanes;
      e.when(equal(team.member, 0) & (column < attention.valueWidth), [&] {
        attention.finish(query, column, concat(sums), peak, total);
      });
    }
  };
  schedule.forEachItem(select(applies, product(e, grid), 0), attention.capacity,
                       warpSize, [&](Expr item, const Team &team) {
                         attention.unlessBad([&] { attend(item, team); });
                       });
}
