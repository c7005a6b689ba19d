//===- ManyQueries.cpp - Attention for prompts ----------------------------===//
//
// A *row* is one head's query at one position. A group's rows are ordered by
// position, so that neighbors see nearly the same keys. With two heads:
//
//   row       0  1  2  3  4  5
//   position  0  0  1  1  2  2
//   head      0  1  0  1  0  1
//
// Lanes hold rows. Both products are then `FloatTile`s whose left side is the
// cache, and the softmax never crosses lanes:
//
//   scores[key][row]  = sum of keys[key][d] * queries[d][row]
//   sums[column][row] += sum of values[key][column] * shares[key][row]
//
// A task takes a *block* of rows, and walks through its keys a *stage* at a
// time. On AMX, `TileProducts` has both products for queries of `bf16`.
//
//===----------------------------------------------------------------------===//

#include "AttentionKernels.h"
#include "FloatTile.h"
#include "TileProducts.h"

using namespace mlir;
using namespace mlir::qnt;

/// Enough that converting the keys costs little beside multiplying them.
static constexpr int64_t blockRows = 128;

namespace {

struct Block {
  Expr task, batch, group, firstRow, rowCount;
};

/// Keys that are in the cache as `f32`.
struct Stage {
  Expr begin, count;
};

class ManyQueries {
public:
  ManyQueries(CpuSchedule &schedule, const Attention &attention, Expr queries);
  void emit() const;

private:
  /// Rows past the last repeat it.
  Query getQuery(const Block &block, Expr row) const;
  /// The keys that any of `count` rows from `first` on may see.
  KeyRange findKeys(const Block &block, Expr first, Operand count) const;
  /// Where the tile from `row` on starts, in an array that has so many `lines`
  /// for each tile.
  Pointer locateTile(const TaskMemory &memory, const Block &block, Expr row,
                     Operand lines = 1) const {
    return memory.get(block.task) + row * lines;
  }

  /// Writes line `i` of a tile from lane `i` of what `load` gives for each row.
  void transposeIn(const Block &block, Expr firstRow, Pointer lines,
                   Expr length,
                   function_ref<Expr(const Query &, Expr)> load) const;
  void startBlock(const Block &block) const;
  void stageLines(const Block &block, const Stage &stage,
                  const SourceView &cache, Expr width, Pointer to,
                  Expr stride) const;
  /// Gives whether the mask lets any row see any key.
  Expr stageBiases(const Block &block, Expr row, const Stage &stage) const;
  void scoreKeys(const Block &block, Expr row, Expr count) const;
  /// Leaves what the sums so far are to be scaled by.
  void findShares(const Block &block, Expr row, const Stage &stage,
                  Expr count) const;
  void weighValues(const Block &block, Expr row, Expr count) const;
  void finishBlock(const Block &block) const;
  void emitBlock(const Block &block) const;

  CpuSchedule &schedule;
  const CpuTarget &cpu;
  Emitter &e;
  const Attention &attention;
  bool usesTiles;
  /// `keyMultiple` suits the products' height and step, and `stageKeys` is a
  /// multiple of that and of every vector's lanes.
  int64_t lanes, vectors, tileRows, stageKeys, keyMultiple;
  Expr rows, blocks, tasks, keyStride, valueStride;
  /// These have a line for each column or key, with a lane for each row.
  TaskMemory queries, sums, scores, biases;
  /// These have an element for each row.
  TaskMemory peaks, totals, kept, begins, ends;
  TaskMemory keys, values, square;
  std::optional<TileProducts> tiles;
};

} // namespace

ManyQueries::ManyQueries(CpuSchedule &schedule, const Attention &attention,
                         Expr count)
    : schedule(schedule), cpu(schedule.cpu), e(schedule.e),
      attention(attention),
      usesTiles(cpu.hasTiles() &&
                attention.getQueryKind() == ElementKind::BF16),
      lanes(cpu.lanes), vectors(FloatTile::countVectors(cpu)),
      tileRows(usesTiles ? TileProducts::tileRows : countTileQueries(cpu)),
      stageKeys(usesTiles ? TileProducts::stageKeys : 48),
      keyMultiple(usesTiles ? MatrixBlock::side : 12),
      rows(count * attention.groupSize), blocks(ceilDiv(rows, blockRows)),
      tasks(countTasks(schedule, attention, count,
                       attention.batches * attention.groups * blocks)) {
  int64_t multiple = usesTiles ? MatrixBlock::side : lanes;
  keyStride = ceilDiv(attention.keyWidth, multiple) * multiple;
  valueStride = ceilDiv(attention.valueWidth, multiple) * multiple;
  if (usesTiles)
    tiles.emplace(schedule, tasks, blockRows, keyStride, valueStride);
  auto allocate = [&](Operand size) {
    return schedule.allocateForTasks(tasks, e.f32, size);
  };
  queries = allocate(keyStride * blockRows);
  sums = allocate(valueStride * blockRows);
  scores = allocate(stageKeys * tileRows);
  if (attention.hasMask())
    biases = allocate(stageKeys * tileRows);
  for (TaskMemory *memory : {&peaks, &totals, &kept})
    *memory = allocate(blockRows);
  for (TaskMemory *memory : {&begins, &ends})
    *memory = schedule.allocateForTasks(tasks, e.i64, blockRows);
  keys = allocate(keyStride * stageKeys);
  values = allocate(valueStride * stageKeys);
  square = allocate(lanes * lanes);
}

Query ManyQueries::getQuery(const Block &block, Expr row) const {
  Expr number = block.firstRow + min(row, block.rowCount - 1);
  return {block.batch,
          block.group * attention.groupSize + number % attention.groupSize,
          number / attention.groupSize};
}

KeyRange ManyQueries::findKeys(const Block &block, Expr first,
                               Operand count) const {
  return {(begins.get(block.task) + first).load(),
          (ends.get(block.task) + (first + count - 1)).load()};
}

static void transposeSquare(Pointer from, int64_t fromStride, Pointer to,
                            int64_t toStride, int64_t lanes) {
  Exprs lines;
  for (int64_t line : llvm::seq(lanes))
    lines.push_back((from + line * fromStride).load(lanes));
  for (auto [line, turned] : llvm::enumerate(transpose(lines)))
    (to + line * toStride).store(turned);
}

void ManyQueries::transposeIn(
    const Block &block, Expr firstRow, Pointer lines, Expr length,
    function_ref<Expr(const Query &, Expr)> load) const {
  Pointer held = square.get(block.task);
  e.loop(0, tileRows, lanes, [&](Expr row) {
    e.loop(0, length, lanes, [&](Expr first) {
      e.loop(0, lanes, 1, [&](Expr lane) {
        (held + lane * lanes)
            .store(load(getQuery(block, firstRow + row + lane), first));
      });
      transposeSquare(held, lanes, lines + (first * tileRows + row), tileRows,
                      lanes);
    });
  });
}

void ManyQueries::startBlock(const Block &block) const {
  e.loop(0, blockRows, 1, [&](Expr row) {
    KeyRange seen = attention.findKeys(block.batch, getQuery(block, row).index);
    locateTile(begins, block, row).store(seen.begin);
    locateTile(ends, block, row).store(seen.end);
  });
  e.loop(0, block.rowCount, tileRows, [&](Expr row) {
    transposeIn(block, row, locateTile(queries, block, row, keyStride),
                attention.keyWidth, [&](const Query &query, Expr column) {
                  // Scaled, they would no longer be exact in `bf16`.
                  return tiles
                             ? attention.loadUnscaledQuery(query, column, lanes)
                             : attention.loadQuery(query, column, lanes);
                });
    Expr zeros = e.constant(e.f32, 0, tileRows);
    if (tiles) {
      Pointer lines = locateTile(queries, block, row, keyStride);
      e.loop(attention.keyWidth, keyStride, 1,
             [&](Expr line) { (lines + line * tileRows).store(zeros); });
      tiles->stageQueries(block.task, row, lines);
    }
    locateTile(peaks, block, row)
        .store(e.constant(e.f32, lowestPeak, tileRows));
    locateTile(totals, block, row).store(zeros);
    e.loop(0, valueStride, 1, [&](Expr column) {
      (locateTile(sums, block, row, valueStride) + column * tileRows)
          .store(zeros);
    });
  });
}

/// Keys past the last repeat it, since those in the cache may be anything.
void ManyQueries::stageLines(const Block &block, const Stage &stage,
                             const SourceView &cache, Expr width, Pointer to,
                             Expr stride) const {
  e.loop(0, ceilDiv(stage.count, keyMultiple) * keyMultiple, 1, [&](Expr line) {
    Expr key = stage.begin + min(line, stage.count - 1);
    forEachVector(cpu, width, {}, [&](Expr column, const Exprs &) {
      (to + (line * stride + column))
          .store(attention.loadLine(cache, block.batch, block.group, key,
                                    column, lanes));
      return Exprs();
    });
    e.loop(ceilDiv(width, lanes) * lanes, stride, lanes, [&](Expr column) {
      (to + (line * stride + column)).store(e.constant(e.f32, 0, lanes));
    });
  });
}

Expr ManyQueries::stageBiases(const Block &block, Expr row,
                              const Stage &stage) const {
  Expr yes = e.constant(e.getI1Type(), 1);
  if (!attention.hasMask())
    return yes;
  Pointer lines = biases.get(block.task);
  transposeIn(block, row, lines, stage.count,
              [&](const Query &query, Expr key) {
                return attention.loadBias(query, stage.begin + key, lanes,
                                          stage.count - key);
              });
  return ~e.loop(0, stage.count * tileRows, lanes, yes,
                 [&](Expr at, const Exprs &areHidden) {
                   return Exprs{
                       areHidden[0] &
                       all(equal((lines + at).load(lanes), -INFINITY))};
                 })[0];
}

void ManyQueries::scoreKeys(const Block &block, Expr row, Expr count) const {
  if (tiles)
    return tiles->scoreKeys(block.task, row, count, attention.getScale(),
                            scores.get(block.task));
  e.loop(0, count, FloatTile::tall, [&](Expr key) {
    FloatTile tile{FloatTile::tall,
                   vectors,
                   keys.get(block.task) + key * keyStride,
                   locateTile(queries, block, row, keyStride),
                   keyStride,
                   tileRows};
    Pointer to = scores.get(block.task) + key * tileRows;
    for (auto [index, sum] :
         llvm::enumerate(tile.multiply(cpu, attention.keyWidth)))
      (to + index * lanes).store(sum);
  });
}

void ManyQueries::findShares(const Block &block, Expr row, const Stage &stage,
                             Expr count) const {
  auto locate = [&](const TaskMemory &memory, Expr key) {
    return memory.get(block.task) + key * tileRows;
  };
  auto withinStage = [&](const TaskMemory &bounds) {
    Expr key = locateTile(bounds, block, row).load(tileRows) - stage.begin;
    return min(max(key, 0), stage.count).to(e.i32);
  };
  Expr before = locateTile(peaks, block, row).load(tileRows);
  auto findPeaks = [&](bool isWhollySeen) {
    Expr begin = withinStage(begins), end = withinStage(ends);
    return e.loop(0, count, 1, before, [&](Expr key, const Exprs &sofar) {
      Expr given = locate(scores, key).load(tileRows),
           line = attention.cap(given);
      if (attention.hasMask())
        line = addBias(line, locate(biases, key).load(tileRows));
      if (!isWhollySeen)
        line = select((key.to(e.i32) >= begin) & (key.to(e.i32) < end), line,
                      -INFINITY);
      if (line.get() != given.get())
        locate(scores, key).store(line);
      return Exprs{max(line, sofar[0])};
    })[0];
  };
  // Later rows begin and end no earlier.
  Expr isWhollySeen =
      (locateTile(begins, block, row + (tileRows - 1)).load() <= stage.begin) &
      (locateTile(ends, block, row).load() >= stage.begin + count);
  Expr after = e.choose(
      isWhollySeen, [&] { return findPeaks(true); },
      [&] { return findPeaks(false); });
  Expr share = getShare(before, after);
  Pointer total = locateTile(totals, block, row);
  total.store(e.loop(0, count, 1, total.load(tileRows) * share,
                     [&](Expr key, const Exprs &sofar) {
                       Expr shares =
                           getShare(locate(scores, key).load(tileRows), after);
                       locate(scores, key).store(shares);
                       return Exprs{sofar[0] + shares};
                     })[0]);
  locateTile(peaks, block, row).store(after);
  locateTile(kept, block, row).store(share);
}

void ManyQueries::weighValues(const Block &block, Expr row, Expr count) const {
  if (tiles)
    return tiles->weighValues(block.task, count, scores.get(block.task),
                              locateTile(kept, block, row),
                              locateTile(sums, block, row, valueStride));
  FloatTile::forEachHeight(
      FloatTile::padRows(attention.valueWidth),
      [&](Expr column, int64_t height) {
        FloatTile tile{height,
                       vectors,
                       values.get(block.task) + column,
                       scores.get(block.task),
                       1,
                       tileRows,
                       valueStride};
        Pointer own =
            locateTile(sums, block, row, valueStride) + column * tileRows;
        auto rescale = [&] {
          Exprs before;
          for (int64_t index : llvm::seq(height * vectors))
            before.push_back(
                (own + index * lanes).load(lanes) *
                (locateTile(kept, block, row) + index % vectors * lanes)
                    .load(lanes));
          return before;
        };
        for (auto [index, sum] :
             llvm::enumerate(tile.multiply(cpu, count, nullptr, rescale)))
          (own + index * lanes).store(sum);
      });
}

void ManyQueries::finishBlock(const Block &block) const {
  Pointer held = square.get(block.task);
  e.loop(0, block.rowCount, lanes, [&](Expr first) {
    Pointer lines =
        locateTile(sums, block, first - first % tileRows, valueStride) +
        first % tileRows;
    e.loop(0, attention.valueWidth, lanes, [&](Expr column) {
      transposeSquare(lines + column * tileRows, tileRows, held, lanes, lanes);
      e.loop(0, min(block.rowCount - first, lanes), 1, [&](Expr lane) {
        Expr row = first + lane;
        attention.finish(getQuery(block, row), column,
                         (held + lane * lanes).load(lanes),
                         locateTile(peaks, block, row).load(),
                         locateTile(totals, block, row).load());
      });
    });
  });
}

void ManyQueries::emitBlock(const Block &block) const {
  startBlock(block);
  KeyRange all = findKeys(block, e.index(0), blockRows);
  e.loop(all.begin, all.end, stageKeys, [&](Expr begin) {
    Stage stage{begin, min(all.end - begin, stageKeys)};
    stageLines(block, stage, attention.keys, attention.keyWidth,
               keys.get(block.task), keyStride);
    stageLines(block, stage, attention.values, attention.valueWidth,
               values.get(block.task), valueStride);
    if (tiles)
      tiles->stageCache(block.task, keys.get(block.task),
                        values.get(block.task),
                        ceilDiv(stage.count, keyMultiple) * keyMultiple);
    e.loop(0, block.rowCount, tileRows, [&](Expr row) {
      KeyRange seen = findKeys(block, row, tileRows);
      Stage part{begin, min(seen.end - begin, stage.count)};
      e.when((seen.begin < begin + part.count) & (part.count > 0), [&] {
        e.when(stageBiases(block, row, part), [&] {
          Expr count = ceilDiv(part.count, keyMultiple) * keyMultiple;
          scoreKeys(block, row, count);
          findShares(block, row, part, count);
          weighValues(block, row, count);
        });
      });
    });
  });
  finishBlock(block);
}

void ManyQueries::emit() const {
  schedule.forEachShare(
      tasks, attention.batches * attention.groups, blocks,
      [&](Expr task, Expr line, Expr begin, Expr end) {
        Exprs at = delinearize(line, {attention.batches, attention.groups});
        e.loop(begin, end, 1, [&](Expr turn) {
          // Under causality late blocks cost more, so the two ends alternate.
          Expr first =
              select(equal(turn % 2, 0), turn / 2, blocks - 1 - turn / 2) *
              blockRows;
          auto emitIt = [&] {
            emitBlock(
                {task, at[0], at[1], first, min(rows - first, blockRows)});
          };
          tiles ? tiles->use(task, emitIt) : emitIt();
        });
      });
}

void qnt::emitManyQueries(CpuSchedule &schedule, const Attention &attention,
                          Expr queries) {
  ManyQueries(schedule, attention, queries).emit();
}
