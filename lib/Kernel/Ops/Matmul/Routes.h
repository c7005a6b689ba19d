//===- Routes.h - Which rows meet which expert ----------------------------===//
//
// A *slot* is one row of a routed matmul's result: one choice of one token.
// Kernels see the op as a batch of matmuls, one for each *group* of slots that
// chose the same expert. With `experts` = [[2, 0], [2, 1], [0, 2]] and a
// capacity of 2:
//
//   order    1 4 | 3 | 0 2 | 5       the slots, sorted by expert
//   groups   expert 0, first 0, 2 rows      expert 1, first 2, 1 row
//            expert 2, first 3, 2 rows      expert 2, first 5, 1 row
//
// A GPU's grid is sized for the most groups that there can be, and the rest
// have no rows. Where slots seldom share an expert there is no table, and each
// slot is a group.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_OPS_MATMUL_ROUTES_H
#define QNT_LIB_KERNEL_OPS_MATMUL_ROUTES_H

#include "Kernel/Ops/Schedule.h"

namespace mlir::qnt {

/// How many rows to plan for: half as many again as an expert gets on average.
template <typename Number>
Number estimateRoutedRows(Number tokens, Number choices, Number experts) {
  Number rows = (tokens * choices * 3 + experts * 2 - 1) / (experts * 2);
  if constexpr (std::is_integral_v<Number>)
    return std::min(rows, tokens);
  else
    return min(rows, tokens);
}

class Routes {
public:
  Routes(Emitter &e, StorageMatmulOp op);

  /// Whether the op must be given a table before its kernels are generated.
  bool needTable() const;
  /// Gives it an empty one, and returns its routes then.
  static Routes allocateTable(Schedule &schedule, StorageMatmulOp op,
                              Expr capacity);
  /// Fills the table, by a counting sort. Members of the team wait for each
  /// other at `barrier`. `counts` has room for `countScratch` of `i32`.
  void sort(const Team &team, Pointer counts, function_ref<void()> barrier,
            Pointer fault) const;
  Expr countScratch(int64_t teamSize) const {
    return (experts | 1) * (teamSize + 2);
  }
  /// Reports the slot's index if it is bad.
  void check(Expr slot, Pointer fault) const {
    checkIndex(loadIndex(slot), fault);
  }
  Expr hasExpert(Expr slot) const;

  Expr countGroups() const;
  /// Always in range, so that a kernel may prefetch before the table is ready.
  Expr findExpert(Expr group) const;
  Expr countRows(Expr group) const;
  /// Where its first row is in the order.
  Expr findStart(Expr group) const;
  Expr getSlotAt(Expr place) const;
  /// Rows past the last repeat it.
  Expr findSlot(Expr group, Expr row) const;
  Exprs getLhsLine(Expr slot) const;
  bool haveTable() const { return bool(table); }

  Pointer indices;
  Expr tokens, choices, slots, experts, capacity, mostGroups;
  bool isLenient;

private:
  enum Field : uint8_t { Expert, Start, Rows, FieldCount };
  Pointer locate(Expr group, Field field) const;
  Pointer getOrder() const { return locate(mostGroups, Expert); }
  Expr loadIndex(Expr slot) const { return (indices + slot).load().to(e.i64); }
  Expr isInRange(Expr index) const { return (index >= 0) & (index < experts); }
  void checkIndex(Expr index, Pointer fault) const;
  /// A bad index counts as the nearest expert, or if lenient as none.
  void withExpert(Expr index, function_ref<void(Expr)> body) const;
  void writeGroups(Expr expert, Expr first, Expr start, Expr rows) const;

  Emitter &e;
  bool areRowsShared;
  /// The number of groups, their fields, and the order, all as `i32`.
  Pointer table;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MATMUL_ROUTES_H
