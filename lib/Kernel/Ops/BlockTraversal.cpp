//===- BlockTraversal.cpp - Summarizing every block of a tensor -----------===//

#include "BlockTraversal.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

/// Several groups at a time let the long waits for their scales overlap.
static constexpr int64_t stripLength = 1024;
/// The share of a team, where the order is free.
static constexpr int64_t freePieceLength = 1 << 16;

bool qnt::formsGroups(int64_t width, int64_t lanes, Calibration calibration) {
  return !takesMean(calibration) && lanes > 1 && width > 1 && width <= 256 &&
         (width % lanes == 0 || lanes % width == 0);
}

StringRef qnt::findWhyTwoPasses(const Scheme &scheme, int64_t rank,
                                int64_t lanes, Calibration calibration) {
  if (scheme.level == LevelKind::Tensor)
    return "one scale covers the whole tensor";
  if (scheme.block.size() > 1)
    return "blocks span several lines";
  if (scheme.packedAxis != -1)
    return "units span several lines";
  int64_t width = scheme.block.back();
  if (width == 1)
    return "blocks are single elements";
  if (rank == 1 && width > 4096)
    return "the blocks are few and large, so threads share them";
  if (width != wholeAxis && width % scheme.getValuesPerUnit() != 0 &&
      !formsGroups(width, lanes, calibration))
    return "units span several blocks";
  return "";
}

BlockTraversal::BlockTraversal(Schedule &schedule, const FloatView &source,
                               Grid grid, const Calibrator &calibrator)
    : schedule(schedule), e(schedule.e), source(source), summarized(source),
      visited(source), blocks(std::move(grid)), calibrator(calibrator),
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
  if (areWithinLines() &&
      formsGroups(width, lanes, calibrator.getCalibration()))
    return Strategy::Groups;
  Block largest = getLargestBlock();
  bool isSmall = countPieces(largest).getConstant().value_or(2) <= 1;
  bool isOneOfManyLines = areWithinLines() && blocks.cell.size() > 1;
  return isSmall || isOneOfManyLines ? Strategy::Blocks : Strategy::Pieces;
}

void BlockTraversal::visit(const BlockVisitor &visitor) {
  if (!visitor.onRun)
    summarized.data = source.data.streaming();
  Strategy strategy = chooseStrategy();
  assert(!visitor.onRun || strategy == Strategy::Groups ||
         strategy == Strategy::Blocks);
  switch (strategy) {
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
  return summarized.locate(position) + column;
}

Exprs BlockTraversal::summarize(Pointer data, Expr place, int64_t lanes,
                                Expr count) const {
  return calibrator.summarize(decodeFloat(data.load(lanes, count), source.kind),
                              Run{{place}, lanes, count, 1});
}

/// One summary of all lanes, which are in the source's own type.
Exprs BlockTraversal::summarizeAcrossLanes(Expr stored, Expr place,
                                           Expr count) const {
  // Magnitudes of 16 bits order as integers, two to a register.
  if (calibrator.needsOnlyLargest() && stored.getElementType() == e.i16) {
    stored =
        foldLanes(stored & INT16_MAX, [](Expr a, Expr b) { return max(a, b); });
    count = e.index(1);
  }
  return calibrator.fold(
      calibrator.summarize(decodeFloat(stored, source.kind),
                           Run{{place}, stored.lanes(), count, 1}));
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

Exprs BlockTraversal::reduce(Exprs summary, const Team &team) const {
  for (Expr &part : summary)
    part = team.reduce(
        part, [&](Expr a, Expr b) { return calibrator.combine(a, b); });
  return summary;
}

Exprs BlockTraversal::summarizePieces(const Block &block, Expr first, Expr end,
                                      const Team &team) const {
  if (calibrator.isOrdered())
    return e.loop(first, end, stretchPieces, calibrator.getIdentity(1),
                  [&](Expr start, const Exprs &sum) {
                    return calibrator.combine(
                        sum, sumStretch(start, end, [&](Expr piece) {
                          return sumPiece(block, piece, team);
                        }));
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
    Pointer data = locate(block, at[0], column);
    Expr count = makeRun({column}, lanes, block.width, lanes).count;
    Expr place = at[0] * block.width + column;
    return calibrator.combine(
        sofar, carried == 1
                   ? summarizeAcrossLanes(data.load(lanes, count), place, count)
                   : summarize(data, place, lanes, count));
  };
  return reduce(calibrator.fold(
                    e.loop(first * runsPerPiece + team.member, endRun,
                           team.size, calibrator.getIdentity(carried), addRun)),
                team);
}

int64_t BlockTraversal::getTeamSize(Expr items, Expr elements) const {
  int64_t size = schedule.getTeamSize(items, elements);
  // Each member of a sum's team then loads 16 bytes or more.
  return calibrator.isOrdered() ? std::min(size, sumLanes / 8) : size;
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
                     sofar, summarize(locate(block, row, e.index(0)), row,
                                      run.lanes, run.count));
               });
    visitor.onBlocks(calibrator.finish(summary, block.rows),
                     blocks.find(origin), run.count);
  });
}

/// One lane for each of the vector's worth of blocks that `group` spans.
Exprs BlockTraversal::summarizeGroup(const Run &group) const {
  int64_t lanes = e.target.lanes, width = blocks.cell.back();
  int64_t stride = std::max(width, lanes), vectors = group.lanes / stride;
  Pointer first = summarized.locate(group.position);
  size_t parts = calibrator.getIdentity(1).size();
  Exprs initial(vectors * parts, calibrator.getIdentity(lanes)[0]);
  Exprs all = e.loop(0, stride, lanes, initial, [&](Expr offset, Exprs sofar) {
    for (int64_t vector : llvm::seq(vectors)) {
      Expr at = offset + vector * stride;
      bool isFull = group.count.getConstant() == group.lanes;
      Exprs summary = summarize(first + at, at, lanes,
                                isFull ? group.count : group.count - at);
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

/// Repeats the number of each block, from element `offset` on, for its
/// elements.
static Expr spreadOverRun(Pointer numbers, Expr offset, int64_t lanes,
                          int64_t width) {
  int64_t piece = std::min(lanes, offset.getEmitter().target.lanes);
  Exprs pieces;
  for (int64_t start = 0; start < lanes; start += piece) {
    Expr block = lanes % width == 0 ? offset / width + start / width
                                    : (offset + start) / width;
    pieces.push_back((numbers + block)
                         .load(llvm::divideCeil(piece, width))
                         .shuffle(piece, [&](int64_t i) { return i / width; }));
  }
  return concat(pieces);
}

void BlockTraversal::visitGroups(const BlockVisitor &visitor) {
  int64_t width = blocks.cell.back(), groupLength = width * e.target.lanes;
  Expr lineLength = blocks.extents.back();
  int64_t lanes = schedule.chooseRunLanes(lineLength, visitor.runMultiple);
  Shape cell(blocks.cell.size(), 1);
  cell.back() = std::lcm(groupLength, lanes);
  cell.back() *= llvm::divideCeil(stripLength, cell.back());
  visited.data = source.data.streaming(cell.back());
  schedule.forEachRun(blocks.extents, cell, [&](const Run &strip) {
    Expr end = min(strip.count, strip.lanes);
    auto getRun = [&](Expr offset, int64_t length) {
      Exprs position = strip.position;
      position.back() = position.back() + offset;
      return makeRun(position, length, lineLength, length);
    };
    // The strip's scales, zeros and reciprocals, decoded.
    std::array<Pointer, 3> kept;
    auto calibrate = [&](Expr offset, const Exprs &areSafe) {
      Run group = getRun(offset, groupLength);
      IdealBlock ideal = calibrator.finish(summarizeGroup(group), {});
      Expr count = ceilDiv(group.count, width);
      Parameters stored =
          visitor.onBlocks(ideal, blocks.find(group.position), count);
      if (!visitor.onRun)
        return areSafe;
      stored = withReciprocal(stored);
      for (auto [memory, numbers] :
           llvm::zip_equal(kept, std::array{stored.scale, stored.zero,
                                            stored.reciprocal})) {
        if (!numbers)
          continue;
        memory = schedule.allocateLocal(e.f32, strip.lanes / width);
        (memory + offset / width).store(numbers);
      }
      return Exprs{areSafe[0] & all(hasSafeReciprocal(ideal, stored) |
                                    ~e.firstLanes(e.target.lanes, count))};
    };
    Expr areSafe =
        e.loop(0, end, groupLength, e.constant(e.getI1Type(), 1), calibrate)[0];
    if (!visitor.onRun)
      return;

    auto visitRuns = [&](bool useKept) {
      auto read = [&](const Run &run) {
        auto spread = [&](Pointer numbers) {
          return numbers && useKept
                     ? spreadOverRun(numbers,
                                     run.getColumn() - strip.getColumn(),
                                     run.lanes, width)
                     : Expr();
        };
        return std::pair(
            visited.load(run),
            Parameters{spread(kept[0]), spread(kept[1]), spread(kept[2])});
      };
      e.loop(0, end, lanes,
             [&](Expr offset) { visitor.onRun(getRun(offset, lanes), read); });
    };
    e.when(areSafe, [&] { visitRuns(true); }, [&] { visitRuns(false); });
  });
}

void BlockTraversal::visitRunsOfBlock(const BlockVisitor &visitor,
                                      const Block &block, const Team &team,
                                      Parameters parameters) {
  int64_t lanes = schedule.chooseRunLanes(
      ceilDiv(getLargestBlock().width, team.size), visitor.runMultiple);
  int64_t width = blocks.cell.back();
  int64_t alignment = width == wholeAxis ? lanes : std::gcd(width, lanes);
  e.loop(team.member * lanes, block.width, team.size * lanes, [&](Expr offset) {
    Run run{block.origin, lanes,
            makeRun({offset}, lanes, block.width, lanes).count, alignment};
    run.position.back() = run.getColumn() + offset;
    visitor.onRun(run, [&](const Run &part) {
      return std::pair(visited.load(part), parameters);
    });
  });
}

/// How many runs each member of a team would keep in registers from summarizing
/// a block to visiting it, or 0 if they can't.
int64_t BlockTraversal::countHeldRuns(const BlockVisitor &visitor,
                                      int64_t teamSize) const {
  constexpr int64_t mostRuns = 4;
  int64_t lanes = schedule.getRunLanes();
  std::optional<int64_t> width = getLargestBlock().width.getConstant();
  if (!visitor.onRun || e.target.lanes > 1 || calibrator.isOrdered() ||
      !width || *width % lanes != 0 || lanes % visitor.runMultiple != 0)
    return 0;
  int64_t runs = llvm::divideCeil(*width, lanes * teamSize);
  return runs <= mostRuns ? runs : 0;
}

void BlockTraversal::visitHeldBlock(const BlockVisitor &visitor, Expr index,
                                    const Team &team) {
  Block block = getBlock(blocks.getOrigin(index));
  int64_t lanes = schedule.getRunLanes();
  SmallVector<Run, 4> runs;
  for (int64_t step : llvm::seq(countHeldRuns(visitor, team.size))) {
    Expr offset = (team.member + step * team.size) * lanes;
    bool isFull = block.width.getConstant() >= (step + 1) * team.size * lanes;
    runs.push_back({block.origin, lanes,
                    isFull ? e.index(lanes) : block.width - offset, lanes});
    runs.back().position.back() = block.origin.back() + offset;
  }
  // One test of alignment for all the loads lets them be in flight together.
  auto loadAll = [&](bool isAligned) {
    return llvm::map_to_vector<4>(runs, [&](const Run &run) {
      Pointer data = source.locate(run.position);
      return (isAligned ? data.aligned() : data)
          .load(lanes, run.count)
          .bitcast(e.i32);
    });
  };
  Exprs held = e.chooseAll(
      source.locate(block.origin).isMultipleOf(16),
      [&] { return loadAll(true); }, [&] { return loadAll(false); });
  Exprs summary = calibrator.getIdentity(1);
  for (auto [run, stored] : llvm::zip_equal(runs, held)) {
    stored = stored.bitcast(source.data.getElementType());
    summary = calibrator.combine(
        summary, summarizeAcrossLanes(
                     stored, run.getColumn() - block.origin.back(), run.count));
  }
  IdealBlock ideal = calibrator.finish(reduce(summary, team), block.width);
  Parameters parameters = visitor.onBlocks(ideal, index, e.index(1));
  auto visitHeld = [&] {
    Parameters wellScaled = withReciprocal(parameters);
    for (size_t step : llvm::seq(runs.size()))
      e.when(runs[step].count > 0, [&] {
        visitor.onRun(runs[step], [&](const Run &) {
          return std::pair(decodeFloat(held[step], source.kind), wellScaled);
        });
      });
  };
  e.when(hasSafeReciprocal(ideal, parameters), visitHeld,
         [&] { visitRunsOfBlock(visitor, block, team, parameters); });
}

void BlockTraversal::visitBlocks(const BlockVisitor &visitor) {
  Block largest = getLargestBlock();
  Expr items = blocks.size(), elements = largest.rows * largest.width;
  // The next block is fetched while this one is visited, if a cache holds both.
  visited.data = source.data.streaming(select(elements < 1 << 16, elements, 0));
  schedule.forEachItem(
      items, elements, getTeamSize(items, elements),
      [&](Expr index, const Team &team) {
        if (countHeldRuns(visitor, team.size) > 0)
          return visitHeldBlock(visitor, index, team);
        Block block = getBlock(blocks.getOrigin(index));
        IdealBlock ideal = calibrator.finish(
            summarizePieces(block, e.index(0), countPieces(block), team),
            block.rows * block.width);
        Parameters parameters = visitor.onBlocks(ideal, index, e.index(1));
        if (!visitor.onRun)
          return;
        e.when(
            hasSafeReciprocal(ideal, parameters),
            [&] {
              visitRunsOfBlock(visitor, block, team,
                               withReciprocal(parameters));
            },
            [&] { visitRunsOfBlock(visitor, block, team, parameters); });
      });
}

SmallVector<Pointer, 2> BlockTraversal::allocateSummaries(Expr count) {
  return llvm::map_to_vector<2>(calibrator.getIdentity(1), [&](Expr part) {
    return schedule.allocate(part.getElementType(), count);
  });
}

void BlockTraversal::visitPieces(const BlockVisitor &visitor) {
  Expr pieces = countPieces(getLargestBlock());
  Expr items = blocks.size() * pieces;
  SmallVector<Pointer, 2> partials = allocateSummaries(items);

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

  if (calibrator.isOrdered() &&
      pieces.getConstant().value_or(INT64_MAX) > stretchPieces)
    joinStretches(partials, pieces);
  int64_t teamSize = schedule.getTeamSize(blocks.size(), pieces);
  schedule.forEachItem(
      blocks.size(), pieces,
      calibrator.isOrdered() ? std::min(teamSize, Team::mostReaders) : teamSize,
      [&](Expr index, const Team &team) {
        auto own = llvm::map_to_vector(partials, [&](Pointer partial) {
          return partial + index * pieces;
        });
        auto addPiece = [&](Expr piece, Exprs sofar) {
          for (auto [partial, part] : llvm::zip_equal(own, sofar))
            part = calibrator.combine(part, (partial + piece).load());
          return sofar;
        };
        Exprs summary =
            calibrator.isOrdered()
                ? joinInOrder(own, pieces, team)
                : reduce(e.loop(team.member, pieces, team.size,
                                calibrator.getIdentity(1), addPiece),
                         team);
        Block block = getBlock(blocks.getOrigin(index));
        visitor.onBlocks(calibrator.finish(summary, block.rows * block.width),
                         index, e.index(1));
      });
}
