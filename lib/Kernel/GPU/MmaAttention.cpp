//===- MmaAttention.cpp - Attention on tensor cores -----------------------===//
//
// A warp takes a tile of rows and a share of their keys. With few rows, a
// block's warps take the same tile, and join their parts in shared memory. If
// the keys are cut into several such *pieces*, the first block of a cluster
// joins those, or else a second kernel. All joins are in a fixed order.
//
// The caches go straight into registers. A sum doesn't depend on the order of
// its terms, nor a product on the order of its columns, so each thread reads
// whole runs of lines. For a step of 16 keys, thread `member` of `quad` holds:
//
//   queries  row quad (and quad + 8)     every 4th run, from run `member` on
//   keys     2 keys that quad chooses    the same runs
//   scores   row quad (and quad + 8)     keys 4 member to 4 member + 3
//   values   the keys of its scores      every 8th run, from run `quad` on
//
// So the scores are where the second product needs them.
//
//===----------------------------------------------------------------------===//

#include "TensorAttention.h"

using namespace mlir;
using namespace mlir::qnt;

/// The keys of one product by the values.
static constexpr int64_t keysPerStep = 16;
static constexpr int64_t widthMultiple = 32, widestHead = 128;
/// Each thread may then have all the registers that there are.
static constexpr int64_t residentWarps = 8;
/// A shorter piece would take longer to join than to compute.
static constexpr int64_t shortestPiece = 32;
/// What a warp asks for while the kernel before still runs.
static constexpr int64_t earlyKeys = 64;
/// Of a part in the workspace: the peak, the total, and room to align the sums.
static constexpr int64_t partHeader = 4;

namespace {
struct Tiling {
  /// Each thread's rows, an eighth of the warp's.
  int64_t rows;
  /// The steps that share an update of the peaks.
  int64_t steps;
};

class MmaAttention : TensorAttention {
public:
  MmaAttention(GpuSchedule &schedule, const Attention &attention, Tiling tiling,
               Expr rowCount);
  void emit(Expr isAligned);

private:
  struct Part {
    Expr peak, total, sums;
  };

  Exprs loadLine(const SourceView &cache, Expr key, Expr member,
                 int64_t members) const;
  void multiply(ArrayRef<Exprs> left, const Exprs &right,
                MutableArrayRef<Exprs> sums) const;
  Exprs loadScales(const SourceView &cache, Expr first, Expr last) const;
  SmallVector<Exprs> loadKeys(Expr first, Expr last) const;
  SmallVector<Exprs> loadValues(Expr first, Expr last) const;
  void prefetch(Expr first, Expr count) const;
  SmallVector<Exprs> score(ArrayRef<Exprs> lines) const;
  void weigh(ArrayRef<Exprs> shares, ArrayRef<Exprs> lines, State &state) const;
  void addKeys(Expr first, KeyRange range, State &state) const;
  void forEachRun(const RowState &state,
                  function_ref<void(Expr, Expr)> body) const;
  void write(Expr number, Expr column, Part part) const;
  void joinWarps(const RowState &state, Expr isGood) const;
  void locateWarp(Expr block, Expr thread);
  KeyRange findOwnKeys(Expr length) const;
  void attend();
  Part loadPart(Pointer part, Expr column) const;
  static void storePart(Pointer to, Expr column, Part part);
  Part join(ArrayRef<Part> all) const;
  int64_t chooseCluster() const;
  void joinPieces(Expr item, const Team &team) const;
  Pointer locatePart(Expr row, Expr piece) const {
    return parts + (row * pieces + piece) * (partHeader + valueWidth);
  }

  Tiling tiling;
  SourceView keys, values;
  /// Of a block, and how many of them take one piece together.
  int64_t warps = residentWarps / 2, sharers = 1;
  /// The blocks that share a group's keys and join their parts, if over 1.
  int64_t cluster = 1;
  /// Of each group.
  Expr tiles, pieces;
  Pointer parts;

  // Within the kernel.
  Expr thread, quad, member, exists, batch, group, piece, firstRow;
  SmallVector<Row> rows;
  SmallVector<Exprs> queries;
};
} // namespace

MmaAttention::MmaAttention(GpuSchedule &schedule, const Attention &attention,
                           Tiling tiling, Expr rowCount)
    : TensorAttention(schedule, attention, rowCount), tiling(tiling),
      keys(assumeAligned(attention.keys,
                         chooseRun(attention.keys, keyWidth, 4))),
      values(assumeAligned(attention.values,
                           chooseRun(attention.values, valueWidth, 8))),
      tiles(tiling.rows == 1 ? e.index(1)
                             : ceilDiv(rowCount, 8 * tiling.rows)) {
  Expr groups = attention.batches * attention.groups;
  int64_t places = gpu.multiprocessors * residentWarps;
  if (tiling.rows == 1) {
    sharers = warps = residentWarps;
    places = gpu.multiprocessors;
    cluster = chooseCluster();
  }
  pieces = max(min(places / max(groups * tiles, 1),
                   ceilDiv(attention.capacity, shortestPiece * sharers)),
               1);
  if (cluster > 1)
    pieces = e.index(cluster);
}

/// For short caches, saving a launch is worth more than using the whole GPU.
int64_t MmaAttention::chooseCluster() const {
  constexpr int64_t largestCluster = 8, longestPiece = 1024;
  int64_t groups =
              (attention.batches * attention.groups).getConstant().value_or(0),
          capacity = attention.capacity.getConstant().value_or(INT32_MAX);
  if (!gpu.hasWarpgroups || groups == 0)
    return 1;
  // Clusters can't take every multiprocessor.
  int64_t most = std::min(
      {gpu.multiprocessors * 3 / 4 / groups, largestCluster,
       llvm::divideCeilSigned(capacity, shortestPiece * residentWarps)});
  auto size = int64_t(llvm::bit_floor(uint64_t(most)));
  return size > 1 && capacity <= size * longestPiece ? size : 1;
}

/// Such a cache's codes are exact in any operand, and its scales can go to the
/// few scores and shares instead.
static bool hasLineScales(const SourceView &cache, int64_t width) {
  if (!cache.quantized ||
      cache.quantized->codes.scheme.mode != ModeKind::Symmetric)
    return false;
  int64_t block = cache.quantized->parameters.blocks.cell.back();
  return block == wholeAxis || block >= width;
}

/// Of a thread's score `index`, from its first.
static int64_t getKeyOffset(int64_t index) {
  return index / 4 * keysPerStep + index % 4;
}

/// The runs of a line that `member` takes in turn with the others.
Exprs MmaAttention::loadLine(const SourceView &cache, Expr key, Expr member,
                             int64_t members) const {
  int64_t width = &cache == &keys ? keyWidth : valueWidth,
          lanes = chooseRun(cache, width, members);
  Exprs words;
  for (int64_t first = 0; first < width; first += members * lanes) {
    Run run{{batch, group, key, first + member * lanes},
            lanes,
            e.index(lanes),
            lanes};
    words.append(
        loadWords(cache, run, /*isScaled=*/!hasLineScales(cache, width)));
  }
  return words;
}

/// Adds a product of 8 columns to the two `sums` of each row.
void MmaAttention::multiply(ArrayRef<Exprs> left, const Exprs &right,
                            MutableArrayRef<Exprs> sums) const {
  // Products of `f32` share their corrections.
  size_t wordsAtOnce = operand == ElementKind::F32 ? right.size() : 2;
  for (size_t upper = 0; upper < left.size(); upper += 2) {
    bool hasLower = upper + 1 < left.size();
    Exprs a, results = sums[upper];
    results.append(hasLower ? sums[upper + 1] : Exprs(2, e.constant(e.f32, 0)));
    for (size_t word : llvm::seq(right.size()))
      a.append({left[upper][word],
                hasLower ? left[upper + 1][word] : e.constant(e.i32, 0)});
    for (size_t word = 0; word < right.size(); word += wordsAtOnce)
      gpu.mmaSync(operand, ArrayRef(a).slice(2 * word, 2 * wordsAtOnce),
                  ArrayRef(right).slice(word, wordsAtOnce), results);
    sums[upper] = {results[0], results[1]};
    if (hasLower)
      sums[upper + 1] = {results[2], results[3]};
  }
}

/// One for each of the thread's scores. Empty unless the cache `hasLineScales`.
Exprs MmaAttention::loadScales(const SourceView &cache, Expr first,
                               Expr last) const {
  Exprs scales;
  if (!hasLineScales(cache, &cache == &keys ? keyWidth : valueWidth))
    return scales;
  for (int64_t index : llvm::seq(4 * tiling.steps)) {
    Expr key = min(first + 4 * member + getKeyOffset(index), last);
    scales.push_back(
        cache.quantized->parameters
            .load({{batch, group, key, e.index(0)}, 1, e.index(1), 1})
            .scale);
  }
  return scales;
}

/// Two lines for each step. Keys after the `last` repeat it.
SmallVector<Exprs> MmaAttention::loadKeys(Expr first, Expr last) const {
  SmallVector<Exprs> lines;
  for (int64_t half : llvm::seq(2 * tiling.steps)) {
    Expr key =
        first + half / 2 * keysPerStep + half % 2 * 2 + quad / 2 * 4 + quad % 2;
    lines.push_back(loadLine(keys, min(key, last), member, 4));
  }
  return lines;
}

/// Four lines for each step.
SmallVector<Exprs> MmaAttention::loadValues(Expr first, Expr last) const {
  SmallVector<Exprs> lines;
  for (int64_t line : llvm::seq(4 * tiling.steps)) {
    Expr key = first + line / 4 * keysPerStep + 4 * member + line % 4;
    lines.push_back(loadLine(values, min(key, last), quad, 8));
  }
  return lines;
}

/// Starts so many keys and values on their way into the L2 cache.
void MmaAttention::prefetch(Expr first, Expr count) const {
  for (const SourceView *cache : {&keys, &values}) {
    int64_t width = cache == &keys ? keyWidth : valueWidth;
    Exprs position = {batch, group, first, e.index(0)};
    Pointer line = cache->floats
                       ? cache->floats->locate(position)
                       : cache->quantized->codes.data +
                             cache->quantized->codes.units.find(position);
    int64_t bytes = width / cache->getUnitWidth() *
                    line.getElementType().getIntOrFloatBitWidth() / 8;
    if (bytes % 16 == 0)
      gpu.prefetch(line, count * bytes, thread % warpSize);
    if (!cache->quantized)
      continue;
    const ParameterView &parameters = cache->quantized->parameters;
    position[2] = first + thread % warpSize * 8;
    e.when(thread % warpSize * 8 < count, [&] {
      gpu.prefetch(parameters.scales + parameters.blocks.find(position));
    });
  }
}

/// Each row's products with the thread's four keys of each step.
SmallVector<Exprs> MmaAttention::score(ArrayRef<Exprs> lines) const {
  SmallVector<Exprs> scores(rows.size());
  for (const Exprs &line : lines) {
    SmallVector<Exprs> pairs(rows.size(), Exprs(2, e.constant(e.f32, 0)));
    multiply(queries, line, pairs);
    for (auto [own, pair] : llvm::zip_equal(scores, pairs))
      own.append(pair);
  }
  return scores;
}

/// Adds one step's values, given each row's words of `shares`.
void MmaAttention::weigh(ArrayRef<Exprs> shares, ArrayRef<Exprs> lines,
                         State &state) const {
  for (int64_t column : llvm::seq(valueWidth / 8)) {
    Exprs right;
    for (size_t key = 0; key < 4; key += 4 / getInfo(operand).bytes)
      right.push_back(operand == ElementKind::F32
                          ? lines[key][column]
                          : gpu.permuteBytes(lines[key][column / 2],
                                             lines[key + 1][column / 2],
                                             column % 2 ? 0x7632 : 0x5410));
    auto sums = llvm::map_to_vector(state, [&](const RowState &row) {
      return Exprs(ArrayRef(row.sums).slice(2 * column, 2));
    });
    multiply(shares, right, sums);
    for (auto [row, pair] : llvm::zip_equal(state, sums))
      llvm::copy(pair, row.sums.begin() + 2 * column);
  }
}

void MmaAttention::addKeys(Expr first, KeyRange range, State &state) const {
  Expr last = range.end - 1;
  // Memory would idle while a quantized cache is decoded. Floats need no help.
  if (int64_t stride = tiling.steps * keysPerStep;
      rows.size() == 1 && keys.quantized)
    prefetch(first + stride, min(range.end - first - stride, stride));
  SmallVector<Exprs> keyLines = loadKeys(first, last),
                     valueLines = loadValues(first, last);
  Exprs keyScales = loadScales(keys, first, last),
        valueScales = loadScales(values, first, last);
  // Few rows wait for memory, and many are short of registers.
  if (rows.size() == 1)
    gpu.finishLoads(e);
  SmallVector<Exprs> scores = score(keyLines);
  SmallVector<SmallVector<Exprs>> shares(tiling.steps);
  auto scale = [](Exprs &own, const Exprs &scales) {
    for (auto [value, factor] : llvm::zip(own, scales))
      value = value * factor;
  };
  for (auto [row, own, sofar] : llvm::zip_equal(rows, scores, state)) {
    scale(own, keyScales);
    toShares(row,
             {first, range.end, 4 * member, getKeyOffset,
              e.constant(e.getI1Type(), 0)},
             own, sofar);
    scale(own, valueScales);
    for (auto [step, words] : llvm::enumerate(shares))
      words.push_back(toWords(concat(ArrayRef(own).slice(4 * step, 4))));
  }
  for (auto [step, words] : llvm::enumerate(shares))
    weigh(words, ArrayRef(valueLines).slice(4 * step, 4), state);
}

/// A thread has the sums of the runs that quads 2 member and 2 member + 1 read.
void MmaAttention::forEachRun(const RowState &state,
                              function_ref<void(Expr, Expr)> body) const {
  int64_t lanes = chooseRun(values, valueWidth, 8);
  for (int64_t first = 0; first < valueWidth; first += 8 * lanes) {
    Exprs sums;
    for (int64_t lane : llvm::seq(2 * lanes))
      sums.push_back(state.sums[first / 4 + lane % lanes * 2 + lane / lanes]);
    body(first + 2 * lanes * member, concat(sums));
  }
}

MmaAttention::Part MmaAttention::loadPart(Pointer part, Expr column) const {
  Expr header = part.load(2);
  return {header.lane(0), header.lane(1), (part + partHeader + column).load(4)};
}

void MmaAttention::storePart(Pointer to, Expr column, Part part) {
  column.getEmitter().when(equal(column, 0),
                           [&] { to.store(concat({part.peak, part.total})); });
  (to + partHeader + column).store(part.sums);
}

MmaAttention::Part MmaAttention::join(ArrayRef<Part> all) const {
  Part joined{all[0].peak, e.constant(e.f32, 0), e.constant(e.f32, 0, 4)};
  for (const Part &part : all.drop_front())
    joined.peak = max(joined.peak, part.peak);
  for (const Part &part : all) {
    Expr kept = getShare(part.peak, joined.peak);
    joined.total = multiplyAdd(part.total, kept, joined.total);
    joined.sums = multiplyAdd(part.sums, kept, joined.sums);
  }
  return joined;
}

/// Writes columns of row `number` of the group: the result, or else a part.
void MmaAttention::write(Expr number, Expr column, Part part) const {
  e.when(
      equal(pieces, cluster),
      [&] {
        attention.finish(locate(batch, group, number), column, part.sums,
                         part.peak, part.total);
      },
      [&] {
        Expr row = (batch * attention.groups + group) * rowCount + number;
        storePart(locatePart(row, piece), column, part);
      });
}

/// Shared memory has 8 rows of parts for each warp, and then for each block of
/// a cluster. A thread joins four columns of a row.
void MmaAttention::joinWarps(const RowState &state, Expr isGood) const {
  int64_t stride = partHeader + valueWidth, perRow = valueWidth / 4;
  Pointer shared =
      schedule.allocateLargeShared(4 * 8 * (sharers + cluster) * stride)
          .as(e.f32);
  Expr total = reduceInQuad(state.total, add);
  forEachRun(state, [&](Expr column, Expr sums) {
    storePart(shared + thread / 4 * stride, column, {state.peak, total, sums});
  });
  schedule.barrier();
  Expr row = thread / perRow, column = thread % perRow * 4,
       takesPart = isGood & (row < rowCount);
  auto joinShared = [&](int64_t first, int64_t count) {
    return join(llvm::map_to_vector(
        llvm::seq(first, first + count), [&](int64_t index) {
          return loadPart(shared + (row + 8 * index) * stride, column);
        }));
  };
  if (cluster == 1)
    return e.when(takesPart,
                  [&] { write(row, column, joinShared(0, sharers)); });
  e.when(takesPart, [&] {
    storePart(gpu.locateInCluster(shared, e.index(0)) +
                  (row + 8 * (piece + sharers)) * stride,
              column, joinShared(0, sharers));
  });
  gpu.synchronizeCluster(e);
  e.when(takesPart & equal(piece, 0),
         [&] { write(row, column, joinShared(sharers, cluster)); });
}

void MmaAttention::locateWarp(Expr block, Expr index) {
  thread = index;
  quad = thread % warpSize / 4;
  member = thread % 4;
  Exprs counts = {attention.batches, attention.groups, pieces, tiles};
  Expr item = sharers > 1 ? block : block * warps + thread / warpSize;
  exists = item < product(e, counts);
  Exprs at = delinearize(min(item, product(e, counts) - 1), counts);
  batch = at[0];
  group = at[1];
  piece = at[2];
  // Later rows see more keys, so they start first.
  firstRow = (tiles - 1 - at[3]) * (8 * tiling.rows);
}

KeyRange MmaAttention::findOwnKeys(Expr length) const {
  KeyRange range = findKeys(length, firstRow, 8 * tiling.rows);
  int64_t stride = tiling.steps * keysPerStep;
  Expr steps = ceilDiv(max(range.end - range.begin, 0), stride);
  auto findStart = [&](Expr share) {
    return range.begin + steps * share / (pieces * sharers) * stride;
  };
  Expr own = piece * sharers + thread / warpSize % sharers;
  return {findStart(own), min(findStart(own + 1), range.end)};
}

/// Lengths are clamped, so after a bad one only the writes need holding back.
void MmaAttention::attend() {
  Expr isGood = attention.areLengthsGood();
  int64_t lanes = chooseRun(keys, keyWidth, 4);
  for (int64_t index : llvm::seq(tiling.rows)) {
    rows.push_back(getRow(batch, group, firstRow + 8 * index + quad));
    Exprs &words = queries.emplace_back();
    for (int64_t first = 0; first < keyWidth; first += 4 * lanes)
      words.append(loadQuery(rows.back().query, first + member * lanes, lanes));
  }
  KeyRange range = findOwnKeys(attention.loadLength(batch));
  State state = sweep(
      range, tiling.steps * keysPerStep, rows.size(), {},
      [&](Expr first, State &sofar, Exprs &) { addKeys(first, range, sofar); });
  if (sharers > 1)
    return joinWarps(state[0], isGood);
  for (size_t index : llvm::seq(rows.size())) {
    const RowState &own = state[index];
    Expr total = reduceInQuad(own.total, add);
    e.when(rows[index].exists & isGood, [&] {
      forEachRun(own, [&](Expr column, Expr sums) {
        write(firstRow + 8 * index + quad, column, {own.peak, total, sums});
      });
    });
  }
}

/// An item is four columns of a row.
void MmaAttention::joinPieces(Expr item, const Team &team) const {
  Expr isGood = attention.areLengthsGood();
  Exprs at = delinearize(item, {attention.batches, attention.groups, rowCount,
                                e.index(valueWidth / 4)});
  Expr row = item / (valueWidth / 4), column = at[3] * 4;
  Exprs initial = {e.constant(e.f32, lowestPeak), e.constant(e.f32, 0),
                   e.constant(e.f32, 0, 4)};
  Exprs own = e.loop(team.member, pieces, team.size, initial,
                     [&](Expr index, const Exprs &sofar) {
                       Part part =
                           join({{sofar[0], sofar[1], sofar[2]},
                                 loadPart(locatePart(row, index), column)});
                       return Exprs{part.peak, part.total, part.sums};
                     });
  Expr peak = team.reduce(own[0], [](Expr a, Expr b) { return max(a, b); });
  Expr kept = getShare(own[0], peak), total = team.reduce(own[1] * kept, add);
  Expr sums = team.reduce(own[2] * kept, add);
  e.when(equal(team.member, 0) & isGood, [&] {
    attention.finish(locate(at[0], at[1], at[2]), column, sums, peak, total);
  });
}

void MmaAttention::emit(Expr isAligned) {
  Expr allGroups = attention.batches * attention.groups;
  Expr rowsInPieces = select(equal(pieces, cluster), 0, allGroups * rowCount);
  if (rowsInPieces.getConstant() != 0)
    parts = schedule.allocate(e.f32, rowsInPieces * pieces *
                                         (partHeader + valueWidth));
  Expr blocks = ceilDiv(allGroups * pieces * tiles, warps / sharers);
  schedule.launchEarly(
      select(isAligned & (rowCount > 0), blocks, 0), warps * warpSize,
      [&](Expr block, Expr index) {
        schedule.fitBlocksOnMultiprocessor(residentWarps / warps);
        schedule.admitNextKernel();
        locateWarp(block, index);
        if (sharers > 1) {
          // The length is only a guess until the wait has ended.
          Pointer length = attention.locateLength(batch);
          KeyRange range = findOwnKeys(length ? gpu.peek(length) : Expr());
          prefetch(range.begin, min(range.end - range.begin, earlyKeys));
        }
        // A block's memory can be written once the block has started.
        if (cluster > 1) {
          schedule.formClusters(cluster);
          gpu.synchronizeCluster(e);
        }
        schedule.awaitPreviousKernel();
        sharers > 1 ? attend() : e.when(exists, [&] { attend(); });
      });
  if (!parts)
    return;
  auto teamSize = std::min<int64_t>(
      llvm::PowerOf2Ceil(pieces.getConstant().value_or(warpSize / 2)),
      warpSize);
  schedule.forEachItem(
      select(isAligned, rowsInPieces * (valueWidth / 4), 0), pieces, teamSize,
      [&](Expr item, const Team &team) { joinPieces(item, team); });
}

bool qnt::suitsTensorCores(const GpuTarget &gpu, const Attention &attention) {
  auto suits = [](Expr width) {
    int64_t known = width.getConstant().value_or(0);
    return known > 0 && known <= widestHead && known % widthMultiple == 0;
  };
  return gpu.hasTensorCores && attention.givenQueries &&
         suits(attention.keyWidth) && suits(attention.valueWidth);
}

Expr qnt::emitMmaAttention(GpuSchedule &schedule, const Attention &attention) {
  Expr isAligned = SourceView(attention.keys).getData().isMultipleOf(16) &
                   SourceView(attention.values).getData().isMultipleOf(16) &
                   attention.givenQueries->data.isMultipleOf(16);
  Expr rows = select(attention.heads > 0,
                     attention.queries * attention.groupSize, 0),
       areFew = rows <= 8;
  if (suitsWarpgroups(schedule.gpu, attention)) {
    Expr fills = fillsWarpgroups(schedule.gpu, attention, rows);
    if (fills.getConstant() != 0)
      emitWarpgroupAttention(schedule, attention, select(fills, rows, 0),
                             isAligned);
    rows = select(fills, 0, rows);
  }
  bool isWide = TensorAttention::chooseOperand(attention) == ElementKind::F32;
  Tiling few{/*rows=*/1, /*steps=*/isWide ? 1 : 2},
      many{/*rows=*/2, /*steps=*/2};
  for (auto [tiling, count] : {std::pair(few, select(areFew, rows, 0)),
                               std::pair(many, select(areFew, 0, rows))})
    if (count.getConstant() != 0)
      MmaAttention(schedule, attention, tiling, count).emit(isAligned);
  return isAligned;
}
