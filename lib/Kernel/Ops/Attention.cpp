//===- Attention.cpp - What all kernels of attention share ----------------===//

#include "Attention.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

Expr qnt::getShare(Expr scores, Expr peaks) {
  Emitter &e = scores.getEmitter();
  // Adding this rounds to an integer, and leaves that in the low bits, with the
  // bias of an exponent.
  constexpr double shift = 0x1.8p23 + 127;
  // Of 2^x from -1/2 to 1/2, with a relative error under 2e-7.
  constexpr double series[] = {9.67150927e-3, 5.55073321e-2, 2.40222424e-1,
                               6.93147004e-1, 1};
  Expr power = (scores - peaks) * M_LOG2E, shifted = power + shift;
  Expr fraction = power - (shifted - shift);
  Expr sum = e.constant(e.f32, 1.32647273e-3);
  for (double factor : series)
    sum = multiplyAdd(sum, fraction, e.constant(e.f32, factor));
  return select(power < -100, 0,
                sum * (shifted.bitcast(e.i32) << 23).bitcast(e.f32));
}

Expr qnt::addBias(Expr scores, Expr biases) {
  return select(equal(biases, -INFINITY), biases, scores + biases);
}

Expr qnt::getNormalizer(Expr peak, Expr total, Expr sink) {
  if (!sink)
    return 1 / total;
  Expr highest = max(sink, peak), share = getShare(peak, highest);
  return share / multiplyAdd(total, share, getShare(sink, highest));
}

AttentionRules::AttentionRules(Emitter &e, StorageAttentionOp op)
    : e(e), op(op), maskExtents(getExtents(e, op.getMaskExtents())) {
  Exprs shape = getExtents(e, op.getExtents()),
        cache = getExtents(e, op.getKeyExtents());
  batches = shape[0];
  heads = shape[1];
  queries = shape[2];
  valueWidth = shape[3];
  groups = cache[1];
  capacity = cache[2];
  keyWidth = cache[3];
  groupSize = max(heads / max(groups, 1), 1);
}

Expr AttentionRules::getScale() const {
  if (FloatAttr scale = op.getScaleAttr())
    return e.constant(e.f32, scale.getValueAsDouble());
  Expr width = max(keyWidth, 1).to(e.f32);
  return 1 / (e.target.isPortable
                  ? e.wrap(e.createOrFold<math::SqrtOp>(width.get()))
                  : e.intrinsic("llvm.sqrt", e.f32, width));
}

Expr AttentionRules::cap(Expr scores) const {
  if (!op.getSoftcap())
    return scores;
  double limit = op.getSoftcapAttr().getValueAsDouble();
  Expr ratio = scores * (1 / limit), square = ratio * ratio;
  Expr share = getShare(abs(ratio) * -2, e.constant(e.f32, 0));
  Expr size = (1 - share) / (1 + share) * limit;
  // Near zero, that difference would lose the tanh's leading digits.
  Expr series =
      1 + square * (-1.0 / 3 + square * (2.0 / 15 + square * (-17.0 / 315)));
  return select(abs(ratio) < 0.125, scores * series,
                select(ratio < 0, size * -1, size));
}

KeyRange AttentionRules::findKeysWithin(Expr length, Expr index) const {
  // No extent is near this, so a lenient length can be cut to it.
  constexpr int64_t far = int64_t(1) << 60;
  Expr end = length ? min(max(length.to(e.i64), 0), far) : capacity;
  if (op.getCausal())
    end = end - queries + index + 1;
  Expr begin = op.getWindow()
                   ? end - std::min<int64_t>(int64_t(*op.getWindow()), far)
                   : e.index(0);
  auto clamp = [&](Expr key) { return min(max(key, 0), capacity); };
  return {op.getWindow() ? clamp(begin) : begin, clamp(end)};
}

Exprs AttentionRules::locateInMask(ArrayRef<Expr> position) const {
  Exprs own(position);
  for (auto [at, extent] : llvm::zip_equal(own, maskExtents))
    at = select(equal(extent, 1), 0, at);
  return own;
}

Expr AttentionRules::toBias(Expr elements) const {
  Type type = getElementTypeOrSelf(op.getMask());
  if (isa<FloatType>(type))
    return decodeFloat(elements, getKind(type));
  return select(equal(elements & 1, 0), -INFINITY, e.constant(e.f32, 0));
}

Expr AttentionRules::getUnseen(Expr sum) const {
  if (op.getUnseen() == Unseen::Zeros)
    return e.constant(e.f32, 0);
  return select(equal(capacity, 0), 0,
                op.getUnseen() == Unseen::Nan ? e.constant(e.f32, NAN)
                                              : sum / capacity.to(e.f32));
}

Attention::Attention(Emitter &e, StorageAttentionOp op)
    : AttentionRules(e, op),
      keys(e, op.getKeys(), getSchemeOrNull(op.getKeySchemeAttr()),
           getCacheExtents(keyWidth)),
      values(e, op.getValues(), getSchemeOrNull(op.getValueSchemeAttr()),
             getCacheExtents(valueWidth)),
      result(e, op.getOutputs().front(),
             op.getTransposeResult()
                 ? Exprs{batches, queries, heads, valueWidth}
                 : Exprs{batches, heads, queries, valueWidth}) {
  Exprs shape = {batches, heads, queries, keyWidth};
  if (op.getQueries())
    givenQueries.emplace(e, op.getQueries(), shape);
  else
    body.emplace(e, op, shape);
  if (op.getSinks())
    sinks.emplace(e, op.getSinks(), heads);
  auto ifGiven = [&](Value buffer) {
    return buffer ? getPointer(e, buffer) : Pointer();
  };
  lengths = ifGiven(op.getLengths());
  isBad = ifGiven(op.getIsBad());
  mask = ifGiven(op.getMask());
}

void Attention::withChecks(Schedule &schedule, function_ref<void()> kernels) {
  body ? body->withChecks(schedule, kernels) : kernels();
}

Expr Attention::areLengthsGood() const {
  return isBad ? equal(isBad.load(), 0) : e.constant(e.getI1Type(), 1);
}

void Attention::unlessBad(function_ref<void()> kernel) const {
  e.when(areLengthsGood(), kernel);
}

Pointer Attention::locateLength(Expr batch) const {
  return !lengths || getLogicalShape(op.getLengths().getType()).empty()
             ? lengths
             : lengths + batch;
}

Expr Attention::loadLength(Expr batch) const {
  return lengths ? locateLength(batch).load() : Expr();
}

KeyRange Attention::findKeys(Expr batch, Expr index) const {
  return findKeysWithin(loadLength(batch), index);
}

ElementKind Attention::getQueryKind() const {
  return body ? getKind(op.getBody().front().back().getOperand(0).getType())
              : givenQueries->kind;
}

Expr Attention::loadUnscaledQuery(const Query &query, Expr column,
                                  int64_t lanes) const {
  Run run = makeRun({query.batch, query.head, query.index, column}, lanes,
                    keyWidth, lanes);
  return body ? decodeFloat(body->compute(run, 3)[0], getQueryKind())
              : givenQueries->load(run);
}

Expr Attention::loadQuery(const Query &query, Expr column,
                          int64_t lanes) const {
  return makeRun({column}, lanes, keyWidth, lanes)
      .fillTail(loadUnscaledQuery(query, column, lanes) * getScale(), 0);
}

Expr Attention::loadLine(const SourceView &cache, Expr batch, Expr group,
                         Expr key, Expr column, int64_t lanes) const {
  Run run = makeRun({batch, group, key, column}, lanes,
                    &cache == &keys ? keyWidth : valueWidth, lanes);
  return cache.floats ? cache.load(run) : run.fillTail(cache.load(run), 0);
}

Expr Attention::loadBias(const Query &query, Expr first, int64_t lanes,
                         Expr count) const {
  Pointer start =
      mask +
      linearize(e, locateInMask({query.batch, query.head, query.index, first}),
                maskExtents);
  Expr elements = e.choose(
      equal(maskExtents[3], 1), [&] { return start.load().splat(lanes); },
      [&] { return start.load(lanes, count); });
  return Run{{}, lanes, count, 1}.fillTail(toBias(elements), -INFINITY);
}

void Attention::finish(const Query &query, Expr column, Expr sums, Expr peak,
                       Expr total) const {
  int64_t lanes = sums.lanes();
  auto normalize = [&] {
    Expr sink = sinks ? sinks->load({{query.head}, 1, e.index(1), 1}) : Expr();
    return sums * getNormalizer(peak, total, sink);
  };
  auto addValue = [&](Expr key, const Exprs &sofar) {
    return Exprs{sofar[0] + loadLine(values, query.batch,
                                     query.head / groupSize, key, column,
                                     lanes)};
  };
  auto seeNothing = [&] {
    Expr count = op.getUnseen() == Unseen::Mean ? capacity : e.index(0);
    return getUnseen(
               e.loop(0, count, 1, e.constant(e.f32, 0, lanes), addValue)[0])
        .splat(lanes);
  };
  Exprs position = {query.batch, query.head, query.index, column};
  if (op.getTransposeResult())
    std::swap(position[1], position[2]);
  result.store(makeRun(position, lanes, valueWidth, lanes),
               e.choose(equal(total, 0), seeNothing, normalize));
}
