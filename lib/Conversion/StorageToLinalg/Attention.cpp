//===- Attention.cpp - Attention as linalg ops ----------------------------===//

#include "Kernel/Ops/Attention.h"
#include "Generics.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// Positions are `[b, h, t]`, and then a key or a column.
class PortableAttention {
public:
  PortableAttention(Emitter &e, StorageAttentionOp op);
  Value emit() const;

private:
  /// Reduces over `extent`, with a term for each position.
  Value reduce(const Exprs &shape, Expr extent, double initial, Combine combine,
               function_ref<Expr(const Exprs &)> getTerm) const;
  Exprs withLast(Expr extent) const {
    return {rules.batches, rules.heads, rules.queries, extent};
  }
  /// Null if there are no lengths.
  Expr readLength(Expr batch) const;
  /// A hidden key scores -inf.
  Value score() const;

  Emitter &e;
  mutable StorageAttentionOp op;
  AttentionRules rules;
  TensorReader keys, values;
};
} // namespace

PortableAttention::PortableAttention(Emitter &e, StorageAttentionOp op)
    : e(e), op(op), rules(e, op),
      keys(e, op.getKeys(), getSchemeOrNull(op.getKeySchemeAttr()),
           rules.getCacheExtents(rules.keyWidth)),
      values(e, op.getValues(), getSchemeOrNull(op.getValueSchemeAttr()),
             rules.getCacheExtents(rules.valueWidth)) {}

Value PortableAttention::reduce(
    const Exprs &shape, Expr extent, double initial, Combine combine,
    function_ref<Expr(const Exprs &)> getTerm) const {
  return Generic{e, shape, {e.f32}, {extent}}.emit(
      [&](const Exprs &at, const Exprs &, const Exprs &sofar) {
        return Exprs{combine(sofar[0], getTerm(at))};
      },
      e.constant(e.f32, initial))[0];
}

Expr PortableAttention::readLength(Expr batch) const {
  return op.getLengths() ? readElement(e, op.getLengths(), batch) : Expr();
}

static Expr readFloat(Emitter &e, Value tensor, ArrayRef<Expr> position) {
  return decodeFloat(readElement(e, tensor, position),
                     getKind(tensor.getType()));
}

Value PortableAttention::score() const {
  Exprs shape = withLast(rules.capacity);
  Value products = reduce(shape, rules.keyWidth, 0, add, [&](const Exprs &at) {
    return readFloat(e, op.getQueries(), {at[0], at[1], at[2], at[4]}) *
           keys.read({at[0], at[1] / rules.groupSize, at[3], at[4]});
  });
  return Generic{e, shape, {e.f32}}.emit([&](const Exprs &at) {
    Expr scores = rules.cap(readElement(e, products, at) * rules.getScale());
    if (Value mask = op.getMask()) {
      Exprs position = rules.locateInMask(at);
      size_t rank = getLogicalShape(mask.getType()).size();
      scores =
          addBias(scores, rules.toBias(readElement(
                              e, mask, ArrayRef(position).take_back(rank))));
    }
    KeyRange seen = rules.findKeysWithin(readLength(at[0]), at[2]);
    return select((at[3] >= seen.begin) & (at[3] < seen.end), scores,
                  -INFINITY);
  });
}

Value PortableAttention::emit() const {
  Value scores = score();
  Exprs rows = {rules.batches, rules.heads, rules.queries};
  Value peaks = reduce(
      rows, rules.capacity, lowestPeak,
      [](Expr sofar, Expr score) { return max(score, sofar); },
      [&](const Exprs &at) { return readElement(e, scores, at); });
  Value shares =
      Generic{e, withLast(rules.capacity), {e.f32}}.emit([&](const Exprs &at) {
        return getShare(readElement(e, scores, at), readElement(e, peaks, at));
      });
  Value totals = reduce(rows, rules.capacity, 0, add, [&](const Exprs &at) {
    return readElement(e, shares, at);
  });
  auto readValue = [&](const Exprs &at) {
    return values.read({at[0], at[1] / rules.groupSize, at[4], at[3]});
  };
  Exprs shape = withLast(rules.valueWidth);
  Value sums = reduce(shape, rules.capacity, 0, add, [&](const Exprs &at) {
    Exprs key = {at[0], at[1], at[2], at[4]};
    return select(equal(readElement(e, scores, key), -INFINITY), 0,
                  readElement(e, shares, key) * readValue(at));
  });
  Value all = op.getUnseen() == Unseen::Mean
                  ? reduce(shape, rules.capacity, 0, add, readValue)
                  : Value();
  return Generic::like(e, op.getOutputs()).emit([&](const Exprs &at) {
    Expr total = readElement(e, totals, at);
    Expr factor = getNormalizer(
        readElement(e, peaks, at), total,
        op.getSinks() ? readFloat(e, op.getSinks(), at[1]) : Expr());
    Expr unseen = rules.getUnseen(all ? readElement(e, all, at) : Expr());
    return castFloat(
        select(equal(total, 0), unseen, readElement(e, sums, at) * factor),
        getKind(op.getOutputs()[0].getType()));
  });
}

Tensors qnt::lowerToGenerics(Emitter &e, StorageAttentionOp op) {
  return {PortableAttention(e, op).emit()};
}
