//===- TensorAttention.cpp - What attention on tensor cores shares --------===//

#include "TensorAttention.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

ElementKind TensorAttention::chooseOperand(const Attention &attention) {
  auto isF16 = [](const SourceView &cache) {
    return cache.floats && cache.floats->kind == ElementKind::F16;
  };
  ElementKind kind = attention.getQueryKind();
  bool mayOverflow = kind == ElementKind::F16 &&
                     !(isF16(attention.keys) && isF16(attention.values));
  return mayOverflow ? ElementKind::F32 : kind;
}

int64_t TensorAttention::chooseRun(const SourceView &cache, int64_t width,
                                   int64_t members) {
  return std::gcd(width / members,
                  cache.floats ? 16 / int64_t(getInfo(cache.floats->kind).bytes)
                               : 16);
}

SourceView TensorAttention::assumeAligned(SourceView cache, int64_t run) {
  if (run % cache.getUnitWidth() == 0)
    cache.getData() = cache.getData().aligned();
  return cache;
}

/// The codec's own conversions would take longer than reading the cache.
static Expr loadFloats(const GpuTarget &gpu, const SourceView &cache,
                       const Run &run, bool isScaled) {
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
    unscaled = view.values.decodeUnscaled(view.codes.load(run, e.i32));
  } else {
    // The last bit of this number is worth 1.
    Expr magic = e.constant(e.f32, 0x1.8p23);
    unscaled =
        (view.codes.load(run, e.i32) + magic.bitcast(e.i32)).bitcast(e.f32) -
        magic;
  }
  return isScaled
             ? view.values.applyParameters(unscaled, view.parameters.load(run))
             : unscaled;
}

TensorAttention::TensorAttention(GpuSchedule &schedule,
                                 const Attention &attention, Expr rowCount)
    : schedule(schedule), gpu(schedule.gpu), e(schedule.e),
      attention(attention), operand(chooseOperand(attention)),
      keyWidth(attention.keyWidth.getConstant().value_or(0)),
      valueWidth(attention.valueWidth.getConstant().value_or(0)),
      rowCount(rowCount) {}

Query TensorAttention::locate(Expr batch, Expr group, Expr row) const {
  return {batch, group * attention.groupSize + row % attention.groupSize,
          row / attention.groupSize};
}

Exprs TensorAttention::toWords(Expr floats) const {
  Exprs words;
  for (int64_t lane = 0; lane < floats.lanes();
       lane += 4 / getInfo(operand).bytes)
    words.push_back(
        operand == ElementKind::F32
            ? floats.lane(lane).bitcast(e.i32)
            : gpu.packPair(operand, floats.lane(lane), floats.lane(lane + 1)));
  return words;
}

TensorAttention::Row TensorAttention::getRow(Expr batch, Expr group,
                                             Expr number) const {
  Query query = locate(batch, group, min(number, rowCount - 1));
  return {query, number < rowCount, attention.findKeys(batch, query.index)};
}

KeyRange TensorAttention::findKeys(Expr length, Expr firstRow,
                                   int64_t count) const {
  auto find = [&](Expr row) {
    return attention.findKeysWithin(length, row / attention.groupSize);
  };
  return {find(firstRow).begin, find(min(firstRow + count, rowCount) - 1).end};
}

static Exprs splitWords(Expr bits) {
  Expr words = bits.bitcast(bits.getEmitter().i32);
  return llvm::map_to_vector<4>(llvm::seq(words.lanes()),
                                [&](int64_t lane) { return words.lane(lane); });
}

Exprs TensorAttention::loadWords(const SourceView &cache, const Run &run,
                                 bool isScaled) const {
  return cache.floats && cache.floats->kind == operand
             ? splitWords(cache.floats->locate(run.position).load(run.lanes))
             : toWords(loadFloats(gpu, cache, run, isScaled));
}

Exprs TensorAttention::loadQuery(const Query &query, Expr column,
                                 int64_t lanes) const {
  const FloatView &queries = *attention.givenQueries;
  Expr bits = queries.locate({query.batch, query.head, query.index, column})
                  .aligned()
                  .load(lanes);
  return queries.kind == operand ? splitWords(bits)
                                 : toWords(decodeFloat(bits, queries.kind));
}

Expr TensorAttention::getShare(Expr score, Expr peak) const {
  return gpu.powerOfTwo((score - peak) * M_LOG2E);
}

Expr TensorAttention::reduceInQuad(Expr value, Combine combine) const {
  for (int64_t mask : {1, 2})
    value = combine(value, gpu.shuffleXor(value, mask));
  return value;
}

void TensorAttention::toShares(const Row &row, const ScoreKeys &keys,
                               Exprs &scores, RowState &state) const {
  for (auto [index, value] : llvm::enumerate(scores)) {
    value = attention.cap(value * attention.getScale());
    if (!attention.hasMask())
      continue;
    Expr key = keys.first + keys.own + keys.offset(int64_t(index));
    value = addBias(value, attention.loadBias(row.query, min(key, keys.end - 1),
                                              1, e.index(1)));
  }
  auto hide = [&] {
    // Keys count from the thread's first, in 32 bits.
    auto toOffset = [&](Expr key) {
      return (min(max(key - keys.first, 0), INT16_MAX) - keys.own).to(e.i32);
    };
    Expr begin = toOffset(row.keys.begin),
         end = toOffset(min(row.keys.end, keys.end));
    Exprs seen;
    for (auto [index, value] : llvm::enumerate(scores)) {
      int64_t offset = keys.offset(int64_t(index));
      seen.push_back(
          select((begin <= offset) & (end > offset), value, -INFINITY));
    }
    return seen;
  };
  scores = e.chooseAll(keys.areAllSeen, [&] { return scores; }, hide);
  // A NaN needn't reach the peak, since it reaches the total.
  auto greater = [&](Expr a, Expr b) {
    return e.intrinsic("llvm.maxnum", e.f32, {a, b});
  };
  Expr peak = reduceInQuad(
      std::accumulate(scores.begin(), scores.end(), state.peak, greater),
      greater);
  Expr kept = getShare(std::exchange(state.peak, peak), peak);
  state.total = state.total * kept;
  for (Expr &sum : state.sums)
    sum = sum * kept;
  for (Expr &value : scores) {
    value = getShare(value, peak);
    state.total = state.total + value;
  }
}

TensorAttention::State
TensorAttention::sweep(KeyRange range, int64_t stride, size_t rows,
                       Exprs others,
                       function_ref<void(Expr, State &, Exprs &)> body) const {
  size_t columns = valueWidth / 4;
  State state(rows, {e.constant(e.f32, lowestPeak), e.constant(e.f32, 0),
                     Exprs(columns, e.constant(e.f32, 0))});
  auto flatten = [&] {
    Exprs flat;
    for (const RowState &row : state) {
      flat.append({row.peak, row.total});
      flat.append(row.sums);
    }
    flat.append(others);
    return flat;
  };
  auto unflatten = [&](ArrayRef<Expr> flat) {
    for (RowState &row : state) {
      row = {flat[0], flat[1], Exprs(flat.slice(2, columns))};
      flat = flat.drop_front(2 + columns);
    }
    others.assign(flat);
  };
  unflatten(e.loop(range.begin, range.end, stride, flatten(),
                   [&](Expr first, const Exprs &sofar) {
                     unflatten(sofar);
                     body(first, state, others);
                     return flatten();
                   }));
  return state;
}
