//===- BlockSums.cpp - A mean's sum, in its fixed order -------------------===//

#include "BlockTraversal.h"

using namespace mlir;
using namespace mlir::qnt;

/// The members of a team share the sum's lanes.
Exprs BlockTraversal::sumPiece(const Block &block, Expr piece,
                               const Team &team) const {
  int64_t lanes = sumLanes / team.size;
  Expr size = block.rows * block.width, width = max(block.width, 1);
  Expr begin = piece * sumPieceLength;
  bool isContiguous = block.rows.getConstant() == 1;
  // Only the sum needs all its lanes. The other parts would cost registers.
  auto narrow = [&](Exprs summary) {
    for (Expr &part : llvm::drop_begin(summary))
      part = foldLanes(
          part, [&](Expr a, Expr b) { return calibrator.combine(a, b); },
          std::min(e.target.lanes, lanes));
    return summary;
  };
  auto loadRun = [&](Expr at, Expr count) {
    if (isContiguous)
      return locate(block, e.index(0), at).load(lanes, count);
    auto loadRow = [&] {
      return Exprs{locate(block, at / width, at % width).load(lanes, count)};
    };
    auto loadEach = [&] {
      auto insert = [&](Expr lane, const Exprs &sofar) {
        Expr index = at + lane;
        Expr one = locate(block, index / width, index % width).load();
        return Exprs{
            select(equal(e.iota(lanes), lane.to(e.i32)), one, sofar[0])};
      };
      return e.loop(0, min(count, lanes), 1,
                    e.constant(source.data.getElementType(), 0, lanes), insert);
    };
    return e.chooseAll(at % width + lanes <= width, loadRow, loadEach)[0];
  };
  // A thread of a GPU must start several loads to hide their latency.
  int64_t runsAtOnce = team.size > 1 && isContiguous ? 4 : 1;
  auto addRuns = [&](Expr first, Exprs sofar) {
    SmallVector<std::pair<Expr, Expr>, 4> loaded;
    for (int64_t run : llvm::seq(runsAtOnce)) {
      Expr at = first + run * sumLanes;
      Expr count = size.getConstant().value_or(1) % (runsAtOnce * sumLanes) == 0
                       ? e.index(lanes)
                       : size - at;
      loaded.emplace_back(loadRun(at, count), count);
    }
    for (auto [stored, count] : loaded)
      sofar = calibrator.combine(
          sofar, narrow(calibrator.summarize(decodeFloat(stored, source.kind),
                                             {{}, lanes, count, 1})));
    return sofar;
  };
  return calibrator.fold(
      reduce(e.loop(begin + team.member * lanes,
                    min(begin + sumPieceLength, size), runsAtOnce * sumLanes,
                    narrow(calibrator.getIdentity(lanes)), addRuns),
             team));
}

/// Combines the summaries of the stretch that starts at piece `first`.
Exprs BlockTraversal::sumStretch(Expr first, Expr end,
                                 function_ref<Exprs(Expr)> getPiece) const {
  return e.loop(first, min(first + stretchPieces, end), 1,
                calibrator.getIdentity(1), [&](Expr piece, const Exprs &sofar) {
                  return calibrator.combine(sofar, getPiece(piece));
                });
}

/// Each member loads one summary, and then all add those up.
Exprs BlockTraversal::joinInOrder(ArrayRef<Pointer> partials, Expr count,
                                  const Team &team) const {
  Exprs summary = e.loop(
      0, count, team.size, calibrator.getIdentity(1),
      [&](Expr first, Exprs sofar) {
        auto own = llvm::map_to_vector<4>(partials, [&](Pointer partial) {
          return (partial + (first + team.member))
              .load(1, count - first - team.member);
        });
        for (int64_t member : llvm::seq(team.size))
          sofar[0] =
              sofar[0] + (team.size > 1 ? team.read(own[0], member) : own[0]);
        for (size_t part = 1; part < own.size(); ++part)
          sofar[part] = calibrator.combine(sofar[part], own[part]);
        return sofar;
      });
  Exprs joined = reduce(Exprs(ArrayRef(summary).drop_front()), team);
  joined.insert(joined.begin(), summary[0]);
  return joined;
}

/// Replaces each block's pieces by its stretches.
void BlockTraversal::joinStretches(SmallVector<Pointer, 2> &partials,
                                   Expr &pieces) {
  Expr stretches = ceilDiv(pieces, stretchPieces),
       items = blocks.size() * stretches;
  SmallVector<Pointer, 2> joined = allocateSummaries(items);
  schedule.forEachItem(
      items, e.index(stretchPieces), 1, [&](Expr item, const Team &) {
        Exprs at = delinearize(item, {blocks.size(), stretches});
        Exprs summary =
            sumStretch(at[1] * stretchPieces, pieces, [&](Expr piece) {
              return llvm::map_to_vector<4>(partials, [&](Pointer partial) {
                return (partial + (at[0] * pieces + piece)).load();
              });
            });
        for (auto [to, part] : llvm::zip_equal(joined, summary))
          (to + item).store(part);
      });
  partials = joined;
  pieces = stretches;
}
