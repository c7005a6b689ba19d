//===- MmaAttention.cpp - Attention on tensor cores -----------------------===//
//
// A *row* is one head's query at one position, and a group's rows are ordered
// by position. A warp takes a tile of rows and a *piece* of their keys. If
// there are several pieces, a second kernel joins them in a fixed order.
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

#include "AttentionKernels.h"

using namespace mlir;
using namespace mlir::qnt;

/// The keys of one product by the values.
static constexpr int64_t keysPerStep = 16;
static constexpr int64_t widthMultiple = 32, widestHead = 128;
/// Each thread may then have all the registers that there are.
static constexpr int64_t warpsPerBlock = 4, residentBlocks = 2;
/// A shorter piece would take longer to join than to compute.
static constexpr int64_t shortestPiece = 32;
/// Of a part in the workspace: the peak, the total, and room to align the sums.
static constexpr int64_t partHeader = 4;

namespace {
struct Tiling {
  /// Each thread's rows, an eighth of the warp's.
  int64_t rows;
  /// The steps that share an update of the peaks.
  int64_t steps;
};

/// What a thread keeps of one row. The four threads of a quad share the peak,
/// and each has a part of the total and of the columns.
struct RowState {
  Expr peak, total;
  /// Two for each product by the values.
  Exprs sums;
};
using State = SmallVector<RowState>;

struct Row {
  Query query;
  /// Among all rows of the op.
  Expr number, exists;
  KeyRange keys;
  Exprs words;
};

class MmaAttention {
public:
  MmaAttention(GpuSchedule &schedule, const Attention &attention, Tiling tiling,
               Expr rowCount);
  void emit(Expr isAligned);

private:
  Exprs toWords(Expr floats) const;
  Exprs loadLine(const SourceView &cache, Expr key, Expr member,
                 int64_t members) const;
  Row loadRow(Expr number) const;
  void multiply(ArrayRef<Exprs> left, const Exprs &right,
                MutableArrayRef<Exprs> sums) const;
  Expr getShare(Expr score, Expr peak) const {
    return gpu.powerOfTwo((score - peak) * M_LOG2E);
  }
  Expr reduceInQuad(Expr value, Combine combine) const;
  SmallVector<Exprs> loadKeys(Expr first, Expr last) const;
  SmallVector<Exprs> loadValues(Expr first, Expr last) const;
  SmallVector<Exprs> score(ArrayRef<Exprs> lines) const;
  void weigh(ArrayRef<Exprs> shares, ArrayRef<Exprs> lines, State &state) const;
  void addKeys(Expr first, KeyRange range, State &state) const;
  void write(const Row &row, const RowState &state, Expr piece) const;
  void attend(Expr item);
  void joinPieces(Expr item, const Team &team) const;
  Query locate(Expr batch, Expr group, Expr row) const;
  Pointer locatePart(Expr row, Expr piece) const {
    return parts + (row * pieces + piece) * (partHeader + valueWidth);
  }

  GpuSchedule &schedule;
  const GpuTarget &gpu;
  Emitter &e;
  const Attention &attention;
  Tiling tiling;
  ElementKind operand;
  int64_t keyWidth, valueWidth;
  SourceView keys, values;
  /// Of each group.
  Expr rowCount, tiles, pieces;
  Pointer parts;

  // Within the kernel.
  Expr batch, group, quad, member;
  SmallVector<Row> rows;
};
} // namespace

/// The queries' type, unless a cache may hold values that overflow it.
static ElementKind chooseOperand(const Attention &attention) {
  auto isF16 = [](const SourceView &cache) {
    return cache.floats && cache.floats->kind == ElementKind::F16;
  };
  ElementKind kind = attention.getQueryKind();
  bool mayOverflow = kind == ElementKind::F16 &&
                     !(isF16(attention.keys) && isF16(attention.values));
  return mayOverflow ? ElementKind::F32 : kind;
}

/// Of a line that `members` threads read together. It is 16 bytes if it can be.
static int64_t chooseRun(const SourceView &cache, int64_t width,
                         int64_t members) {
  return std::gcd(width / members,
                  cache.floats ? 16 / int64_t(getInfo(cache.floats->kind).bytes)
                               : 16);
}

static SourceView assumeAligned(SourceView cache, int64_t width,
                                int64_t members) {
  if (chooseRun(cache, width, members) % cache.getUnitWidth() == 0)
    cache.getData() = cache.getData().aligned();
  return cache;
}

/// The codec's own conversions would take longer than reading the cache.
static Expr loadFloats(const GpuTarget &gpu, const SourceView &cache,
                       const Run &run) {
  if (cache.floats || cache.quantized->codes.scheme.mode == ModeKind::Lookup)
    return cache.load(run);
  Emitter &e = run.count.getEmitter();
  const QuantizedView &view = *cache.quantized;
  const Scheme &scheme = view.codes.scheme;
  Expr unscaled;
  if (scheme.value == ValueKind::E4M3 && gpu.multipliesFp8) {
    Expr bytes = view.codes.load(run, e.i8).bitcast(e.i16);
    Exprs pairs;
    for (int64_t lane : llvm::seq(bytes.lanes()))
      pairs.push_back(gpu.widenFp8(bytes.lane(lane)));
    unscaled = concat(pairs).bitcast(e.getF16Type()).to(e.f32);
  } else if (scheme.getValueInfo().isFloat()) {
    return cache.load(run);
  } else {
    // The last bit of this number is worth 1.
    Expr magic = e.constant(e.f32, 0x1.8p23);
    unscaled =
        (view.codes.load(run, e.i32) + magic.bitcast(e.i32)).bitcast(e.f32) -
        magic;
  }
  return view.values.applyParameters(unscaled, view.parameters.load(run));
}

MmaAttention::MmaAttention(GpuSchedule &schedule, const Attention &attention,
                           Tiling tiling, Expr rowCount)
    : schedule(schedule), gpu(schedule.gpu), e(schedule.e),
      attention(attention), tiling(tiling), operand(chooseOperand(attention)),
      keyWidth(attention.keyWidth.getConstant().value_or(0)),
      valueWidth(attention.valueWidth.getConstant().value_or(0)),
      keys(assumeAligned(attention.keys, keyWidth, 4)),
      values(assumeAligned(attention.values, valueWidth, 8)),
      rowCount(rowCount), tiles(ceilDiv(rowCount, 8 * tiling.rows)) {
  int64_t residentWarps = gpu.multiprocessors * residentBlocks * warpsPerBlock;
  pieces = max(
      min(residentWarps / max(attention.batches * attention.groups * tiles, 1),
          ceilDiv(attention.capacity, shortestPiece)),
      1);
}

Query MmaAttention::locate(Expr batch, Expr group, Expr row) const {
  return {batch, group * attention.groupSize + row % attention.groupSize,
          row / attention.groupSize};
}

Exprs MmaAttention::toWords(Expr floats) const {
  Exprs words;
  for (int64_t lane = 0; lane < floats.lanes();
       lane += 4 / getInfo(operand).bytes)
    words.push_back(
        operand == ElementKind::F32
            ? floats.lane(lane).bitcast(e.i32)
            : gpu.packPair(operand, floats.lane(lane), floats.lane(lane + 1)));
  return words;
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
    if (!cache.floats || cache.floats->kind != operand) {
      words.append(toWords(loadFloats(gpu, cache, run)));
      continue;
    }
    Expr loaded = cache.floats->locate(run.position).load(lanes).bitcast(e.i32);
    for (int64_t lane : llvm::seq(loaded.lanes()))
      words.push_back(loaded.lane(lane));
  }
  return words;
}

/// Rows past the end repeat the last.
Row MmaAttention::loadRow(Expr number) const {
  Query query = locate(batch, group, min(number, rowCount - 1));
  Row row{query,
          (batch * attention.groups + group) * rowCount + number,
          number < rowCount,
          attention.findKeys(batch, query.index),
          {}};
  int64_t lanes = chooseRun(keys, keyWidth, 4);
  for (int64_t first = 0; first < keyWidth; first += 4 * lanes)
    row.words.append(toWords(
        attention.loadUnscaledQuery(query, first + member * lanes, lanes)));
  return row;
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

Expr MmaAttention::reduceInQuad(Expr value, Combine combine) const {
  for (int64_t mask : {1, 2})
    value = combine(value, gpu.shuffleXor(value, mask));
  return value;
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

/// Each row's products with the thread's four keys of each step.
SmallVector<Exprs> MmaAttention::score(ArrayRef<Exprs> lines) const {
  auto queries =
      llvm::map_to_vector(rows, [](const Row &row) { return row.words; });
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
  auto greater = [](Expr a, Expr b) { return max(a, b); };
  Expr last = range.end - 1;
  SmallVector<Exprs> keyLines = loadKeys(first, last),
                     valueLines = loadValues(first, last);
  // Few rows wait for memory, and many are short of registers.
  if (rows.size() == 1)
    gpu.finishLoads(e);
  SmallVector<Exprs> scores = score(keyLines);
  SmallVector<SmallVector<Exprs>> shares(tiling.steps);
  for (auto [row, own, sofar] : llvm::zip_equal(rows, scores, state)) {
    // Keys count from the thread's first, in 32 bits.
    auto toOffset = [&](Expr key) {
      return (min(max(key - first, 0), tiling.steps * keysPerStep) - 4 * member)
          .to(e.i32);
    };
    Expr begin = toOffset(row.keys.begin),
         end = toOffset(min(row.keys.end, range.end));
    Expr peak = sofar.peak;
    for (auto [index, value] : llvm::enumerate(own)) {
      int64_t offset = int64_t(index) / 4 * keysPerStep + int64_t(index) % 4;
      value = attention.cap(value * attention.getScale());
      if (attention.hasMask())
        value = addBias(
            value, attention.loadBias(row.query,
                                      min(first + 4 * member + offset, last), 1,
                                      e.index(1)));
      value = select((begin <= offset) & (end > offset), value, -INFINITY);
      peak = max(value, peak);
    }
    peak = reduceInQuad(peak, greater);
    Expr kept = getShare(std::exchange(sofar.peak, peak), peak);
    sofar.total = sofar.total * kept;
    for (Expr &sum : sofar.sums)
      sum = sum * kept;
    for (Expr &value : own) {
      value = getShare(value, peak);
      sofar.total = sofar.total + value;
    }
    for (auto [step, words] : llvm::enumerate(shares))
      words.push_back(toWords(concat(ArrayRef(own).slice(4 * step, 4))));
  }
  for (auto [step, words] : llvm::enumerate(shares))
    weigh(words, ArrayRef(valueLines).slice(4 * step, 4), state);
}

void MmaAttention::write(const Row &row, const RowState &state,
                         Expr piece) const {
  int64_t lanes = chooseRun(values, valueWidth, 8);
  Expr total = reduceInQuad(state.total, add);
  // A thread has the sums of the runs that quads 2 member and 2 member + 1
  // read.
  auto forEachRun = [&](function_ref<void(Expr, Expr)> body) {
    for (int64_t first = 0; first < valueWidth; first += 8 * lanes) {
      Exprs sums;
      for (int64_t lane : llvm::seq(2 * lanes))
        sums.push_back(state.sums[first / 4 + lane % lanes * 2 + lane / lanes]);
      body(first + 2 * lanes * member, concat(sums));
    }
  };
  auto finish = [&] {
    forEachRun([&](Expr column, Expr sums) {
      attention.finish(row.query, column, sums, state.peak, total);
    });
  };
  auto keep = [&] {
    Pointer part = locatePart(row.number, piece);
    e.when(equal(member, 0), [&] { part.store(concat({state.peak, total})); });
    forEachRun([&](Expr column, Expr sums) {
      (part + partHeader + column).store(sums);
    });
  };
  e.when(row.exists, [&] { e.when(equal(pieces, 1), finish, keep); });
}

void MmaAttention::attend(Expr item) {
  // Later rows see more keys, so they start first.
  Exprs at =
      delinearize(item, {attention.batches, attention.groups, pieces, tiles});
  batch = at[0];
  group = at[1];
  Expr piece = at[2], firstRow = (tiles - 1 - at[3]) * (8 * tiling.rows);
  for (int64_t index : llvm::seq(tiling.rows))
    rows.push_back(loadRow(firstRow + 8 * index + quad));

  auto findKeys = [&](Expr row) {
    return attention.findKeys(batch, row / attention.groupSize);
  };
  KeyRange range{findKeys(firstRow).begin,
                 findKeys(min(firstRow + 8 * tiling.rows, rowCount) - 1).end};
  int64_t stride = tiling.steps * keysPerStep;
  Expr steps = ceilDiv(max(range.end - range.begin, 0), stride);
  range = {range.begin + steps * piece / pieces * stride,
           min(range.begin + steps * (piece + 1) / pieces * stride, range.end)};

  size_t perRow = 2 + valueWidth / 4;
  auto unflatten = [&](ArrayRef<Expr> flat) {
    State state;
    for (; !flat.empty(); flat = flat.drop_front(perRow))
      state.push_back({flat[0], flat[1], Exprs(flat.slice(2, perRow - 2))});
    return state;
  };
  Exprs initial(rows.size() * perRow, e.constant(e.f32, 0));
  for (size_t row : llvm::seq(rows.size()))
    initial[row * perRow] = e.constant(e.f32, lowestPeak);
  Exprs results = e.loop(range.begin, range.end, stride, initial,
                         [&](Expr first, const Exprs &sofar) {
                           State state = unflatten(sofar);
                           addKeys(first, range, state);
                           Exprs flat;
                           for (const RowState &row : state) {
                             flat.append({row.peak, row.total});
                             flat.append(row.sums);
                           }
                           return flat;
                         });
  State state = unflatten(results);
  for (auto [row, own] : llvm::zip_equal(rows, state))
    write(row, own, piece);
}

/// An item is four columns of a row.
void MmaAttention::joinPieces(Expr item, const Team &team) const {
  Exprs at = delinearize(item, {attention.batches, attention.groups, rowCount,
                                e.index(valueWidth / 4)});
  Expr row = item / (valueWidth / 4), column = at[3] * 4;
  Exprs initial = {e.constant(e.f32, lowestPeak), e.constant(e.f32, 0),
                   e.constant(e.f32, 0, 4)};
  Exprs own = e.loop(
      team.member, pieces, team.size, initial,
      [&](Expr piece, const Exprs &sofar) {
        Pointer part = locatePart(row, piece);
        Expr header = part.load(2), sums = (part + partHeader + column).load(4);
        Expr peak = max(header.lane(0), sofar[0]);
        Expr kept = getShare(sofar[0], peak),
             share = getShare(header.lane(0), peak);
        return Exprs{peak, multiplyAdd(header.lane(1), share, sofar[1] * kept),
                     multiplyAdd(sums, share, sofar[2] * kept)};
      });
  Expr peak = team.reduce(own[0], [](Expr a, Expr b) { return max(a, b); });
  Expr kept = getShare(own[0], peak), total = team.reduce(own[1] * kept, add);
  Exprs sums;
  for (int64_t lane : llvm::seq(4))
    sums.push_back(team.reduce(own[2].lane(lane) * kept, add));
  e.when(equal(team.member, 0), [&] {
    attention.finish(locate(at[0], at[1], at[2]), column, concat(sums), peak,
                     total);
  });
}

void MmaAttention::emit(Expr isAligned) {
  Expr allGroups = attention.batches * attention.groups;
  Expr rowsInPieces = select(equal(pieces, 1), 0, allGroups * rowCount);
  if (rowsInPieces.getConstant() != 0)
    parts = schedule.allocate(e.f32, rowsInPieces * pieces *
                                         (partHeader + valueWidth));
  Expr items = allGroups * pieces * tiles;
  schedule.launch(select(isAligned, ceilDiv(items, warpsPerBlock), 0),
                  warpsPerBlock * warpSize, [&](Expr block, Expr thread) {
                    schedule.fitBlocksOnMultiprocessor(residentBlocks);
                    quad = thread % warpSize / 4;
                    member = thread % 4;
                    Expr item = block * warpsPerBlock + thread / warpSize;
                    e.when(item < items,
                           [&] { attention.unlessBad([&] { attend(item); }); });
                  });
  if (!parts)
    return;
  int64_t teamSize =
      pieces.getConstant().value_or(warpSize) > 16 ? warpSize : 4;
  schedule.forEachItem(select(isAligned, rowsInPieces * (valueWidth / 4), 0),
                       pieces, teamSize, [&](Expr item, const Team &team) {
                         attention.unlessBad([&] { joinPieces(item, team); });
                       });
}

bool qnt::suitsTensorCores(const GpuTarget &gpu, const Attention &attention) {
  auto suits = [](Expr width) {
    int64_t known = width.getConstant().value_or(0);
    return known > 0 && known <= widestHead && known % widthMultiple == 0;
  };
  return gpu.hasTensorCores && suits(attention.keyWidth) &&
         suits(attention.valueWidth);
}

Expr qnt::emitMmaAttention(GpuSchedule &schedule, const Attention &attention) {
  Expr isAligned = SourceView(attention.keys).getData().isMultipleOf(16) &
                   SourceView(attention.values).getData().isMultipleOf(16);
  Expr rows = select(attention.heads > 0,
                     attention.queries * attention.groupSize, 0),
       areFew = rows <= 8;
  bool isWide = chooseOperand(attention) == ElementKind::F32;
  Tiling few{/*rows=*/1, /*steps=*/isWide ? 1 : 2},
      many{/*rows=*/2, /*steps=*/2};
  for (auto [tiling, count] : {std::pair(few, select(areFew, rows, 0)),
                               std::pair(many, select(areFew, 0, rows))})
    if (count.getConstant() != 0)
      MmaAttention(schedule, attention, tiling, count).emit(isAligned);
  return isAligned;
}
