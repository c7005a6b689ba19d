//===- Attention.h - What all kernels of attention share ------------------===//
//
// The softmax is *online*. For the keys that a query has seen so far, kernels
// keep the *peak* of the scores, the *total* of the *shares* exp(score - peak),
// and the *sums* of the values times their shares. Two such parts are joined by
// scaling each by the share of its own peak in the greater one.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_OPS_ATTENTION_H
#define QNT_LIB_KERNEL_OPS_ATTENTION_H

#include "Map/Body.h"
#include "Schedule.h"

#include <cfloat>

namespace mlir::qnt {

/// The peak of a query that has seen no key. It is finite, so that a hidden
/// key's score less the peak is -inf, and not NaN.
inline constexpr double lowestPeak = -FLT_MAX;

/// exp(score - peak), for a score that isn't above the peak. Under 2^-100 it is
/// 0, since products of subnormals are slow.
Expr getShare(Expr scores, Expr peaks);

/// A bias of -inf hides its key, whatever the score.
Expr addBias(Expr scores, Expr biases);

/// What a query's sums are multiplied by in the end. `sink` may be null.
Expr getNormalizer(Expr peak, Expr total, Expr sink);

/// The keys that a query may see, before any mask.
struct KeyRange {
  Expr begin, end;
};

/// The extents and the options of a `storage.attention`, which need no buffer.
class AttentionRules {
public:
  AttentionRules(Emitter &e, StorageAttentionOp op);

  Exprs getCacheExtents(Expr width) const {
    return {batches, groups, capacity, width};
  }
  Expr getScale() const;
  /// Applies any softcap.
  Expr cap(Expr scores) const;
  /// Of query `index`. Without a `length`, all keys exist.
  KeyRange findKeysWithin(Expr length, Expr index) const;
  /// From `[b, h, t, s]`.
  Exprs locateInMask(ArrayRef<Expr> position) const;
  /// From a mask's elements, in their memory type.
  Expr toBias(Expr elements) const;
  /// The result of a query that sees no key. A mean needs the `sum` of all
  /// values.
  Expr getUnseen(Expr sum) const;

  Emitter &e;
  /// B, H, T, G, H / G, S, D and E.
  Expr batches, heads, queries, groups, groupSize, capacity, keyWidth,
      valueWidth;

protected:
  mutable StorageAttentionOp op;
  Exprs maskExtents;
};

struct Query {
  Expr batch, head, index;
};

/// The operands of a `storage.attention`, in their buffers.
class Attention : public AttentionRules {
public:
  Attention(Emitter &e, StorageAttentionOp op);

  /// Emits `kernels`, and reports any check of the queries' body that fails.
  void withChecks(Schedule &schedule, function_ref<void()> kernels);
  /// After a bad length, a GPU's kernel still runs, and must do nothing.
  void unlessBad(function_ref<void()> body) const;
  Expr areLengthsGood() const;

  /// Both are null without lengths.
  Pointer locateLength(Expr batch) const;
  Expr loadLength(Expr batch) const;
  KeyRange findKeys(Expr batch, Expr index) const;
  ElementKind getQueryKind() const;
  /// Lanes past D are unspecified.
  Expr loadUnscaledQuery(const Query &query, Expr column, int64_t lanes) const;
  /// Scaled. Lanes past D are zero.
  Expr loadQuery(const Query &query, Expr column, int64_t lanes) const;
  /// A run of a line of `keys` or of `values`. Lanes past its end are zero.
  Expr loadLine(const SourceView &cache, Expr batch, Expr group, Expr key,
                Expr column, int64_t lanes) const;
  bool hasMask() const { return bool(mask); }
  /// Of the keys from `first` on. Lanes from `count` on are -inf.
  Expr loadBias(const Query &query, Expr first, int64_t lanes,
                Expr count) const;

  /// Normalizes a run of a query's `sums`, which are relative to its `peak`,
  /// and writes it.
  void finish(const Query &query, Expr column, Expr sums, Expr peak,
              Expr total) const;

  SourceView keys, values;
  /// Absent if a body computes them.
  std::optional<FloatView> givenQueries;

private:
  std::optional<Body> body;
  std::optional<FloatView> sinks;
  Pointer lengths, isBad, mask;
  FloatView result;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_ATTENTION_H
