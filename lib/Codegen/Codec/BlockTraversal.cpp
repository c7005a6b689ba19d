//===- BlockTraversal.cpp - Summarizing every block of a tensor -----------===//

#include "BlockTraversal.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

/// The order of `abs_mean`'s sum, which docs/numerics.md fixes.
static constexpr int64_t sumLanes = 32, sumPieceLength = 4096;
/// The share of a team, where the order is free.
static constexpr int64_t freePieceLength = 1 << 16;

BlockTraversal::BlockTraversal(Schedule &schedule, const FloatView &source,
                               Grid grid, const Calibrator &calibrator)
    : schedule(schedule), e(schedule.e), source(source),
      blocks(std::move(grid)), calibrator(calibrator),
      firstInnerAxis(blocks.cell.size() - 1) {
  while (firstInnerAxis > 0 && blocks.cell[firstInnerAxis] == wholeAxis)
    --firstInnerAxis;
}

bool BlockTraversal::areWithinLines() const {
  return llvm::all_of(ArrayRef(blocks.cell).drop_back(),
                      [](int64_t extent) { return extent == 1; });
}

BlockTraversal::Strategy BlockTraversal::chooseStrategy() const {
  int64_t width = blocks.cell.back(), lanes = e.target.lanes;
  if (width == 1 && (!calibrator.isOrdered() || areWithinLines()))
    return Strategy::Columns;
  if (areWithinLines() && !calibrator.isOrdered() && lanes > 1 &&
      width <= 256 && (width % lanes == 0 || lanes % width == 0))
    return Strategy::Groups;
  Block largest = getLargestBlock();
  bool isSmall = countPieces(largest).getConstant().value_or(2) <= 1;
  bool isOneOfManyLines = areWithinLines() && blocks.cell.size() > 1;
  return isSmall || isOneOfManyLines ? Strategy::Blocks : Strategy::Pieces;
}

bool BlockTraversal::canVisitRuns(int64_t runMultiple) const {
  Strategy strategy = chooseStrategy();
  int64_t width = blocks.cell.back();
  return strategy == Strategy::Groups ||
         (strategy == Strategy::Blocks && areWithinLines() &&
          (width == wholeAxis || width % runMultiple == 0));
}

void BlockTraversal::visit(const BlockVisitor &visitor) {
  switch (chooseStrategy()) {
  case Strategy::Columns:
    return visitColumns(visitor);
  case Strategy::Groups:
    return visitGroups(visitor);
  case Strategy::Blocks:
    return visitBlocks(visitor);
  case Strategy::Pieces:
    return visitPieces(visitor);
  }
}

BlockTraversal::Block BlockTraversal::getBlock(Exprs origin) const {
  Exprs extents;
  for (auto [at, extent, cell] :
       llvm::zip_equal(origin, blocks.extents, blocks.cell)) {
    std::optional<int64_t> known = extent.getConstant();
    if (cell == wholeAxis)
      extents.push_back(extent);
    else if (cell == 1 || (known && *known % cell == 0))
      extents.push_back(e.index(cell));
    else
      extents.push_back(min(extent - at, cell));
  }
  Expr rows = product(e, ArrayRef(extents).take_front(firstInnerAxis));
  Expr width = product(e, ArrayRef(extents).drop_front(firstInnerAxis));
  return {std::move(origin), std::move(extents), rows, width};
}

BlockTraversal::Block BlockTraversal::getLargestBlock() const {
  Exprs extents;
  for (auto [extent, cell] : llvm::zip_equal(blocks.extents, blocks.cell))
    extents.push_back(cell == wholeAxis ? extent : e.index(cell));
  Expr rows = product(e, ArrayRef(extents).take_front(firstInnerAxis));
  Expr width = product(e, ArrayRef(extents).drop_front(firstInnerAxis));
  return {{}, std::move(extents), rows, width};
}

Pointer BlockTraversal::locate(const Block &block, Expr row,
                               Expr column) const {
  Exprs position = block.origin;
  Exprs offsets =
      delinearize(row, ArrayRef(block.extents).take_front(firstInnerAxis));
  for (auto [at, offset] : llvm::zip(position, offsets))
    at = at + offset;
  return source.locate(position) + column;
}

Exprs BlockTraversal::summarize(Pointer data, int64_t lanes, Expr count) const {
  return calibrator.summarize(decodeFloat(data.load(lanes, count), source.kind),
                              Run{{}, lanes, count, 1});
}

int64_t BlockTraversal::getLanes() const {
  return schedule.chooseRunLanes(getLargestBlock().width, 1);
}

Expr BlockTraversal::countPieces(const Block &block) const {
  if (calibrator.isOrdered())
    return ceilDiv(block.rows * block.width, sumPieceLength);
  int64_t lanes = getLanes();
  return ceilDiv(block.rows * ceilDiv(block.width, lanes),
                 freePieceLength / lanes);
}

Exprs BlockTraversal::sumPiece(const Block &block, Expr piece) const {
  Expr size = block.rows * block.width, width = max(block.width, 1);
  Expr begin = piece * sumPieceLength;
  bool isContiguous = block.rows.getConstant() == 1;
  auto addRun = [&](Expr at, Exprs sums) {
    Expr count = makeRun({at}, sumLanes, size, sumLanes).count;
    if (isContiguous)
      return calibrator.combine(
          sums, summarize(locate(block, e.index(0), at), sumLanes, count));
    auto loadRow = [&] {
      return summarize(locate(block, at / width, at % width), sumLanes, count);
    };
    auto loadEach = [&] {
      auto insert = [&](Expr lane, const Exprs &sofar) {
        Expr index = at + lane;
        Expr one = summarize(locate(block, index / width, index % width), 1,
                             e.index(1))[0];
        return Exprs{
            select(equal(e.iota(sumLanes), lane.to(e.i32)), one, sofar[0])};
      };
      return e.loop(0, min(count, sumLanes), 1,
                    calibrator.getIdentity(sumLanes), insert);
    };
    return calibrator.combine(
        sums, e.chooseAll(at % width + sumLanes <= width, loadRow, loadEach));
  };
  return calibrator.fold(e.loop(begin, min(begin + sumPieceLength, size),
                                sumLanes, calibrator.getIdentity(sumLanes),
                                addRun));
}

Exprs BlockTraversal::reduce(Exprs summary, const Team &team) const {
  for (Expr &part : summary)
    part = team.reduce(
        part, [&](Expr a, Expr b) { return calibrator.combine(a, b); });
  return summary;
}

Exprs BlockTraversal::summarizePieces(const Block &block, Expr first, Expr end,
                                      const Team &team) const {
  if (calibrator.isOrdered())
    return e.loop(first, end, 1, calibrator.getIdentity(1),
                  [&](Expr piece, const Exprs &sum) {
                    return calibrator.combine(sum, sumPiece(block, piece));
                  });

  int64_t lanes = getLanes(), runsPerPiece = freePieceLength / lanes;
  // A thread's lanes are separate registers on a GPU, so it folds them at once.
  int64_t carried = e.target.lanes == 1 ? 1 : lanes;
  Expr runsPerRow = ceilDiv(block.width, lanes);
  Expr endRun = min(end * runsPerPiece, block.rows * runsPerRow);
  auto addRun = [&](Expr run, const Exprs &sofar) {
    Exprs at = delinearize(run, {block.rows, runsPerRow});
    if (block.rows.getConstant() == 1)
      at[1] = run;
    Expr column = at[1] * lanes;
    Exprs summary =
        summarize(locate(block, at[0], column), lanes,
                  makeRun({column}, lanes, block.width, lanes).count);
    return calibrator.combine(sofar, carried == 1 ? calibrator.fold(summary)
                                                  : summary);
  };
  return reduce(calibrator.fold(
                    e.loop(first * runsPerPiece + team.member, endRun,
                           team.size, calibrator.getIdentity(carried), addRun)),
                team);
}

int64_t BlockTraversal::getTeamSize(Expr items, Expr elements) const {
  return calibrator.isOrdered() ? 1 : schedule.getTeamSize(items, elements);
}

void BlockTraversal::visitColumns(const BlockVisitor &visitor) {
  Shape cell(blocks.cell.size(), 1);
  cell.back() = schedule.chooseRunLanes(blocks.extents.back(), 1);
  schedule.forEachRun(blocks.counts, cell, [&](const Run &run) {
    Exprs origin = run.position;
    for (auto [at, extent] : llvm::zip_equal(origin, blocks.cell))
      at = at * (extent == wholeAxis ? 0 : extent);
    Block block = getBlock(origin);
    Exprs summary =
        e.loop(0, block.rows, 1, calibrator.getIdentity(run.lanes),
               [&](Expr row, const Exprs &sofar) {
                 return calibrator.combine(
                     sofar, summarize(locate(block, row, e.index(0)), run.lanes,
                                      run.count));
               });
    visitor.onBlocks(calibrator.finish(summary, block.rows),
                     blocks.find(origin), run.count);
  });
}

/// One lane for each of the vector's worth of blocks that `group` spans.
Exprs BlockTraversal::summarizeGroup(const Run &group) const {
  int64_t lanes = e.target.lanes, width = blocks.cell.back();
  int64_t stride = std::max(width, lanes), vectors = group.lanes / stride;
  Pointer first = source.locate(group.position);
  size_t parts = calibrator.getIdentity(1).size();
  Exprs initial(vectors * parts, calibrator.getIdentity(lanes)[0]);
  Exprs all = e.loop(0, stride, lanes, initial, [&](Expr offset, Exprs sofar) {
    for (int64_t vector : llvm::seq(vectors)) {
      Expr at = offset + vector * stride;
      bool isFull = group.count.getConstant() == group.lanes;
      Exprs summary =
          summarize(first + at, lanes, isFull ? group.count : group.count - at);
      for (auto [part, value] : llvm::enumerate(summary)) {
        Expr &slot = sofar[part * vectors + vector];
        slot = calibrator.combine(slot, value);
      }
    }
    return sofar;
  });
  // Each round halves the lanes that a block has, and so the number of vectors.
  while (all.size() > parts) {
    Exprs next;
    for (size_t i = 0; i < all.size(); i += 2) {
      auto pick = [&](int64_t parity) {
        return all[i].shuffle(
            lanes, [&](int64_t lane) { return 2 * lane + parity; }, all[i + 1]);
      };
      Expr evens = pick(0);
      next.push_back(calibrator.combine(evens, pick(1)));
    }
    all = std::move(next);
  }
  return all;
}

void BlockTraversal::visitGroups(const BlockVisitor &visitor) {
  int64_t width = blocks.cell.back(), groupLength = width * e.target.lanes;
  Expr lineLength = blocks.extents.back();
  int64_t lanes = schedule.chooseRunLanes(lineLength, visitor.runMultiple);
  Shape cell(blocks.cell.size(), 1);
  cell.back() = std::lcm(groupLength, lanes);
  schedule.forEachRun(blocks.extents, cell, [&](const Run &strip) {
    auto forEach = [&](int64_t step, function_ref<void(const Run &)> body) {
      e.loop(0, min(strip.count, strip.lanes), step, [&](Expr offset) {
        Exprs position = strip.position;
        position.back() = position.back() + offset;
        body(makeRun(position, step, lineLength, step));
      });
    };
    forEach(groupLength, [&](const Run &group) {
      visitor.onBlocks(calibrator.finish(summarizeGroup(group), {}),
                       blocks.find(group.position),
                       ceilDiv(group.count, width));
    });
    if (visitor.onRun)
      forEach(lanes, [&](const Run &run) { visitor.onRun(run, {}); });
  });
}

void BlockTraversal::visitBlocks(const BlockVisitor &visitor) {
  Block largest = getLargestBlock();
  Expr items = blocks.size(), elements = largest.rows * largest.width;
  schedule.forEachItem(
      items, elements, getTeamSize(items, elements),
      [&](Expr index, const Team &team) {
        Block block = getBlock(blocks.getOrigin(index));
        Exprs summary =
            summarizePieces(block, e.index(0), countPieces(block), team);
        Parameters parameters = visitor.onBlocks(
            calibrator.finish(summary, block.rows * block.width), index,
            e.index(1));
        if (!visitor.onRun)
          return;
        int64_t lanes = schedule.chooseRunLanes(ceilDiv(largest.width, team.size), visitor.runMultiple);
        int64_t width = blocks.cell.back();
        int64_t alignment = width == wholeAxis ? lanes : std::gcd(width, lanes);
        e.loop(team.member * lanes, block.width, team.size * lanes,
               [&](Expr offset) {
                 Run run{block.origin, lanes,
                         makeRun({offset}, lanes, block.width, lanes).count,
                         alignment};
                 run.position.back() = run.getColumn() + offset;
                 visitor.onRun(run, parameters);
               });
      });
}

void BlockTraversal::visitPieces(const BlockVisitor &visitor) {
  Expr pieces = countPieces(getLargestBlock());
  Expr items = blocks.size() * pieces;
  SmallVector<Pointer, 2> partials;
  for (Expr part : calibrator.getIdentity(1))
    partials.push_back(schedule.allocate(part.getElementType(), items));

  Expr length =
      e.index(calibrator.isOrdered() ? sumPieceLength : freePieceLength);
  schedule.forEachItem(
      items, length, getTeamSize(items, length),
      [&](Expr item, const Team &team) {
        Exprs at = delinearize(item, {blocks.size(), pieces});
        Exprs summary = summarizePieces(getBlock(blocks.getOrigin(at[0])),
                                        at[1], at[1] + 1, team);
        for (auto [partial, part] : llvm::zip_equal(partials, summary))
          (partial + item).store(part);
      });

  schedule.forEachItem(
      blocks.size(), pieces, getTeamSize(blocks.size(), pieces),
      [&](Expr index, const Team &team) {
        Exprs summary = e.loop(
            team.member, pieces, team.size, calibrator.getIdentity(1),
            [&](Expr piece, Exprs sofar) {
              for (auto [partial, part] : llvm::zip_equal(partials, sofar))
                part = calibrator.combine(
                    part, (partial + (index * pieces + piece)).load());
              return sofar;
            });
        Block block = getBlock(blocks.getOrigin(index));
        visitor.onBlocks(
            calibrator.finish(reduce(summary, team), block.rows * block.width),
            index, e.index(1));
      });
}
