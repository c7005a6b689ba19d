//===- TensorAttention.h - What attention on tensor cores shares ----------===//

#ifndef QNT_LIB_KERNEL_GPU_TENSORATTENTION_H
#define QNT_LIB_KERNEL_GPU_TENSORATTENTION_H

#include "AttentionKernels.h"

namespace mlir::qnt {

/// A *row* is one head's query at one position, and a group's rows are ordered
/// by position. The four threads of a *quad* hold a row together.
class TensorAttention {
public:
  /// The queries' type, unless a cache may hold values that overflow it.
  static ElementKind chooseOperand(const Attention &attention);

protected:
  /// `rowCount` is of each group. The kernel must be launched only if the
  /// queries and the caches are aligned to 16 bytes.
  TensorAttention(GpuSchedule &schedule, const Attention &attention,
                  Expr rowCount);

  struct Row {
    Query query;
    Expr exists;
    KeyRange keys;
  };

  /// What a thread keeps of one row. A quad shares the peak, and each of its
  /// threads has a part of the total and of the columns.
  struct RowState {
    Expr peak, total;
    /// Two for each eight columns.
    Exprs sums;
  };
  using State = SmallVector<RowState>;

  /// Where a thread's scores are among the keys from `first` on: score i is of
  /// key `own + offset(i)`. Those from `end` on don't count.
  struct ScoreKeys {
    Expr first, end, own;
    function_ref<int64_t(int64_t)> offset;
    /// Whether the whole warp sees all of them, but for any mask.
    Expr areAllSeen;
  };

  Query locate(Expr batch, Expr group, Expr row) const;
  /// Rows past the end repeat the last.
  Row getRow(Expr batch, Expr group, Expr number) const;
  /// What any of `count` rows sees. `length` may be null.
  KeyRange findKeys(Expr length, Expr firstRow, int64_t count) const;

  Exprs toWords(Expr floats) const;
  /// A run of whole units as words of the operand.
  Exprs loadWords(const SourceView &cache, const Run &run,
                  bool isScaled = true) const;
  Exprs loadQuery(const Query &query, Expr column, int64_t lanes) const;
  /// Of a line that `members` threads read together. It is 16 bytes if it can
  /// be.
  static int64_t chooseRun(const SourceView &cache, int64_t width,
                           int64_t members);
  static SourceView assumeAligned(SourceView cache, int64_t run);

  Expr getShare(Expr score, Expr peak) const;
  Expr reduceInQuad(Expr value, Combine combine) const;
  /// Turns a row's products with keys into shares, and rescales its state.
  void toShares(const Row &row, const ScoreKeys &keys, Exprs &scores,
                RowState &state) const;
  /// Carries the state of so many rows, and then `others`, along the keys.
  State sweep(KeyRange range, int64_t stride, size_t rows, Exprs others,
              function_ref<void(Expr, State &, Exprs &)> body) const;

  GpuSchedule &schedule;
  const GpuTarget &gpu;
  Emitter &e;
  const Attention &attention;
  ElementKind operand;
  int64_t keyWidth, valueWidth;
  Expr rowCount;
};

/// The kernel for prompts on `sm_90a`.
bool suitsWarpgroups(const GpuTarget &gpu, const Attention &attention);
/// Whether it is the faster for so many rows of each group.
Expr fillsWarpgroups(const GpuTarget &gpu, const Attention &attention,
                     Expr rowCount);
void emitWarpgroupAttention(GpuSchedule &schedule, const Attention &attention,
                            Expr rowCount, Expr isAligned);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_TENSORATTENTION_H
