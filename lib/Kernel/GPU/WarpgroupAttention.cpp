//===- WarpgroupAttention.cpp - Attention over prompts with wgmma ---------===//
//
// A block takes 128 rows, and goes through the keys that they see in tiles of
// 128. One warpgroup loads, and decodes a quantized cache on the way. Two
// others have 64 rows each, so that one's softmax runs during the other's
// products.
//
// Keys and values take turns in a queue. A slot has a swizzled line of 64
// elements for each key, and then another such sheet if the width is 128. For
// the scores, lines are the product's columns. For the values, they are its k.
// Queries and shares are operands in registers.
//
//===----------------------------------------------------------------------===//

#include "MmaMatmul.h"
#include "Queue.h"
#include "TensorAttention.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t warpgroupSize = 4 * warpSize, multipliers = 2;
static constexpr int64_t tileRows = 64 * multipliers, tileKeys = 128;
/// The elements of a line, and the bytes of one line for each key.
static constexpr int64_t sheetWidth = lineBytes / 2,
                         sheetBytes = tileKeys * lineBytes;
static constexpr int64_t slotCount = 6, barrierBytes = 1024;

namespace {
class WarpgroupAttention : TensorAttention {
public:
  WarpgroupAttention(GpuSchedule &schedule, const Attention &attention,
                     Expr rowCount)
      : TensorAttention(schedule, attention, rowCount) {}
  void emit(Expr isAligned);

private:
  void copy(const SourceView &given, int64_t width, Expr first,
            Pointer to) const;
  void load(const Queue &queue) const;
  Exprs loadQueries(ArrayRef<Row> rows) const;
  void multiply(const Queue &queue, Pointer kept) const;
  void emitBlock(Expr block);
  void arrive(Pointer barrier) const {
    gpu.arrive(barrier, e.index(0), equal(thread % warpSize, 0));
  }

  // Within the kernel.
  Expr thread, batch, group, firstRow;
  KeyRange range;
};
} // namespace

/// Keys past the end repeat the last, so that what lies there has no effect.
void WarpgroupAttention::copy(const SourceView &given, int64_t width,
                              Expr first, Pointer to) const {
  constexpr int64_t chunkLanes = chunkBytes / 2, runsAtOnce = 4;
  bool isPlain = given.floats && given.floats->kind == operand;
  int64_t lanes = std::max(chooseRun(given, width, 1), chunkLanes);
  SourceView cache = assumeAligned(given, lanes);
  int64_t perKey = width / lanes, keysAtOnce = warpgroupSize / perKey;
  Expr own = thread % warpgroupSize, column = own % perKey * lanes;
  auto getRun = [&](Expr line) {
    return Run{{batch, group, min(first + line, range.end - 1), column},
               lanes,
               e.index(lanes),
               lanes};
  };
  auto locateChunk = [&](Expr line, int64_t chunk) {
    return to + column / sheetWidth * sheetBytes +
           swizzle(line, column % sheetWidth / chunkLanes + chunk);
  };
  e.loop(own / perKey, tileKeys, runsAtOnce * keysAtOnce, [&](Expr start) {
    SmallVector<Exprs> runs;
    for (int64_t index : llvm::seq(runsAtOnce)) {
      Expr line = start + index * keysAtOnce;
      if (isPlain)
        gpu.startCopy(locateChunk(line, 0),
                      cache.floats->locate(getRun(line).position));
      else
        runs.push_back(loadWords(cache, getRun(line)));
    }
    for (auto [index, words] : llvm::enumerate(runs))
      for (int64_t chunk : llvm::seq(lanes / chunkLanes))
        locateChunk(start + index * keysAtOnce, chunk)
            .as(e.i32)
            .store(concat(ArrayRef(words).slice(4 * chunk, 4)));
  });
  gpu.endCopyGroup(e);
}

/// A slot is handed on once the next one's copies have started.
void WarpgroupAttention::load(const Queue &queue) const {
  auto handOn = [&](Expr turn, int64_t pending) {
    gpu.waitForCopies(e, pending);
    gpu.publishToWgmma(e);
    gpu.finishLoads(e);
    arrive(queue.getFullBarrier(turn));
  };
  Expr zero = e.constant(e.i32, 0);
  Exprs turns = e.loop(
      range.begin, range.end, tileKeys, {zero, zero},
      [&](Expr first, const Exprs &state) {
        Expr keys = state[1], values = queue.advance(keys);
        copy(attention.keys, keyWidth, first, queue.awaitEmpty(keys));
        e.when(first > range.begin, [&] { handOn(state[0], 1); });
        copy(attention.values, valueWidth, first, queue.awaitEmpty(values));
        handOn(keys, 1);
        return Exprs{values, queue.advance(values)};
      });
  e.when(range.begin < range.end, [&] { handOn(turns[0], 0); });
}

/// Each thread reads 16 bytes at a time, and its quad then sorts them.
Exprs WarpgroupAttention::loadQueries(ArrayRef<Row> rows) const {
  Exprs words;
  for (int64_t first = 0; first < keyWidth; first += 32) {
    std::array<Exprs, 2> own;
    for (auto [row, part] : llvm::zip_equal(rows, own))
      part = loadQuery(row.query, first + thread % 4 * 8, 8);
    for (auto [upper, lower] : llvm::zip_equal(own[0], own[1]))
      words.append({upper, lower});
  }
  for (size_t first = 0; first < words.size(); first += 8) {
    for (size_t row : {first, first + 1}) {
      Exprs sorted = gpu.transposeInQuad(
          {words[row], words[row + 2], words[row + 4], words[row + 6]}, thread);
      for (auto [index, word] : llvm::enumerate(sorted))
        words[row + 2 * index] = word;
    }
  }
  return words;
}

/// Accumulators go by eight columns, then by row, then by column.
static Exprs takeRow(ArrayRef<Expr> accumulators, size_t row) {
  Exprs own;
  for (size_t first = 2 * row; first < accumulators.size(); first += 4)
    own.append({accumulators[first], accumulators[first + 1]});
  return own;
}

void WarpgroupAttention::multiply(const Queue &queue, Pointer kept) const {
  Expr warpRow = firstRow + thread / warpSize * 16;
  SmallVector<Row, 2> rows;
  for (int64_t half : {0, 8})
    rows.push_back(
        getRow(batch, group, warpRow + thread % warpSize / 4 + half));
  // `ptxas` 13.0 overwrites an operand of `wgmma` that stays in registers from
  // one tile to the next. So each thread reads its own back from shared memory.
  auto locateKept = [&](int64_t word) {
    return kept.as(e.i32) + (thread * 4 + word * (multipliers * warpgroupSize));
  };
  Exprs given = loadQueries(rows);
  for (int64_t word = 0; word < keyWidth / 4; word += 4)
    locateKept(word).store(concat(ArrayRef(given).slice(word, 4)));
  KeyRange common{getRow(batch, group, warpRow + 15).keys.begin,
                  getRow(batch, group, warpRow).keys.end};
  auto getOffset = [](int64_t index) { return index / 2 * 8 + index % 2; };
  auto addTile = [&](Expr first, State &state, Exprs &turn) {
    // Runs one group of products on the next slot, and frees that.
    auto run = [&](bool isTransposed, const Exprs &left, Exprs &sums) {
      gpu.issueWgmma({operand, operand, sheetBytes, isTransposed}, left,
                     queue.awaitFull(turn[0]), sums,
                     /*accumulates=*/isTransposed);
      gpu.waitForWgmma(e, 0, sums);
      arrive(queue.getEmptyBarrier(turn[0]));
      turn[0] = queue.advance(turn[0]);
    };
    Exprs queries, scores(tileKeys / 2, e.constant(e.f32, 0));
    for (int64_t word = 0; word < keyWidth / 4; word += 4) {
      Expr four = locateKept(word).load(4);
      queries.append({four.lane(0), four.lane(1), four.lane(2), four.lane(3)});
    }
    run(/*isTransposed=*/false, queries, scores);
    ScoreKeys keys{first, range.end, thread % 4 * 2, getOffset,
                   (first >= common.begin) & (first + tileKeys <= common.end)};
    std::array<Exprs, 2> shares;
    for (auto [index, words] : llvm::enumerate(shares)) {
      Exprs own = takeRow(scores, index);
      toShares(rows[index], keys, own, state[index]);
      words = toWords(concat(own));
    }
    Exprs left, sums;
    for (auto [upper, lower] : llvm::zip_equal(shares[0], shares[1]))
      left.append({upper, lower});
    for (size_t column = 0; column < state[0].sums.size(); column += 2)
      for (const RowState &row : state)
        sums.append({row.sums[column], row.sums[column + 1]});
    run(/*isTransposed=*/true, left, sums);
    for (auto [index, row] : llvm::enumerate(state))
      row.sums = takeRow(sums, index);
  };
  State state =
      sweep(range, tileKeys, rows.size(), {e.constant(e.i32, 0)}, addTile);
  for (size_t index : llvm::seq(rows.size())) {
    const RowState &own = state[index];
    Expr total = reduceInQuad(own.total, add);
    // A quad swaps columns, so that each thread has eight neighbors.
    for (int64_t first = 0; first < valueWidth / 4; first += 8) {
      Exprs sums(8);
      for (int64_t odd : {0, 1}) {
        const Expr *from = &own.sums[first + odd];
        Exprs sorted =
            gpu.transposeInQuad({from[0], from[2], from[4], from[6]}, thread);
        for (auto [place, sum] : llvm::enumerate(sorted))
          sums[2 * place + odd] = sum;
      }
      e.when(rows[index].exists, [&] {
        attention.finish(rows[index].query, 4 * first + thread % 4 * 8,
                         concat(sums), own.peak, total);
      });
    }
  }
}

void WarpgroupAttention::emitBlock(Expr block) {
  // Later rows see more keys, so they start first.
  Expr tiles = ceilDiv(rowCount, tileRows);
  Exprs at = delinearize(block, {tiles, attention.batches, attention.groups});
  firstRow = (tiles - 1 - at[0]) * tileRows;
  batch = at[1];
  group = at[2];
  range = findKeys(attention.loadLength(batch), firstRow, tileRows);

  int64_t slotBytes = std::max(keyWidth, valueWidth) / sheetWidth * sheetBytes;
  int64_t queueEnd = barrierBytes + slotCount * slotBytes;
  Pointer shared =
      schedule.allocateLargeShared(queueEnd + 2 * tileRows * keyWidth);
  Queue queue{gpu, shared.as(e.i64), shared + barrierBytes, slotCount,
              slotBytes};
  e.when(equal(thread, 0), [&] { queue.init(4, 4 * multipliers); });
  schedule.barrier();
  Expr role = gpu.shareInWarp(thread / warpgroupSize);
  // Three warpgroups start with 168 registers a thread.
  constexpr int64_t most = 224;
  e.when(
      role < multipliers,
      [&] {
        gpu.setRegisters(e, most, /*isMore=*/true);
        attention.unlessBad([&] { multiply(queue, shared + queueEnd); });
      },
      [&] {
        gpu.setRegisters(e, 3 * 168 - 2 * most, /*isMore=*/false);
        attention.unlessBad([&] { load(queue); });
      });
}

static Expr countBlocks(const Attention &attention, Expr rowCount) {
  return attention.batches * attention.groups * ceilDiv(rowCount, tileRows);
}

void WarpgroupAttention::emit(Expr isAligned) {
  schedule.launch(select(isAligned, countBlocks(attention, rowCount), 0),
                  (multipliers + 1) * warpgroupSize,
                  [&](Expr block, Expr index) {
                    thread = index;
                    emitBlock(block);
                  });
}

bool qnt::suitsWarpgroups(const GpuTarget &gpu, const Attention &attention) {
  auto suits = [](Expr width) {
    return width.getConstant().value_or(1) % sheetWidth == 0;
  };
  return gpu.hasWarpgroups && suits(attention.keyWidth) &&
         suits(attention.valueWidth) &&
         TensorAttention::chooseOperand(attention) != ElementKind::F32;
}

/// It doesn't cut the keys into pieces, so a long cache needs many blocks.
Expr qnt::fillsWarpgroups(const GpuTarget &gpu, const Attention &attention,
                          Expr rowCount) {
  return (rowCount >= tileRows / 4) &
         ((attention.capacity <= 4 * tileKeys) |
          (countBlocks(attention, rowCount) >= gpu.multiprocessors / 4));
}

void qnt::emitWarpgroupAttention(GpuSchedule &schedule,
                                 const Attention &attention, Expr rowCount,
                                 Expr isAligned) {
  WarpgroupAttention(schedule, attention, rowCount).emit(isAligned);
}
