//===- TileProducts.h - Attention's two products on AMX -------------------===//

#ifndef QNT_LIB_KERNEL_CPU_TILEPRODUCTS_H
#define QNT_LIB_KERNEL_CPU_TILEPRODUCTS_H

#include "CpuSchedule.h"
#include "Kernel/Target/MatrixUnit.h"

namespace mlir::qnt {

/// Takes the arrays of `f32` that ManyQueries.cpp describes, and rounds them to
/// `bf16`. All widths are multiples of `MatrixBlock::side`.
class TileProducts {
public:
  static constexpr int64_t tileRows = 64, stageKeys = 64;

  TileProducts(CpuSchedule &schedule, Expr tasks, int64_t blockRows,
               Expr keyWidth, Expr valueWidth);

  /// Lends the tiles to `body`, within which the products may be called.
  void use(Expr task, function_ref<void()> body) const;

  /// Of the tile from `row` on.
  void stageQueries(Expr task, Expr row, Pointer queries) const;
  /// `count` is a multiple of `MatrixBlock::side`.
  void stageCache(Expr task, Pointer keys, Pointer values, Expr count) const;

  void scoreKeys(Expr task, Expr row, Expr count, Expr scale,
                 Pointer scores) const;
  /// The sums are first multiplied by what is `kept` of each row's.
  void weighValues(Expr task, Expr count, Pointer shares, Pointer kept,
                   Pointer sums) const;

private:
  /// From `lines` lines of `tileRows` floats, into panels of so many words.
  void storePanels(Pointer floats, Expr lines, Pointer to, Expr words) const;
  /// Gives the products of 32 lines by `tileRows` lanes, one line at a time.
  void multiply(Expr task, Pointer lhs, Operand stride, Pointer panels,
                Expr words, Expr length,
                function_ref<void(Expr line, Expr)> take) const;

  const CpuTarget &cpu;
  Emitter &e;
  Expr keyWidth, valueWidth;
  /// The values have a line for each column.
  TaskMemory queries, keys, values, shares, products, room;
  mutable const MatrixUnit *unit = nullptr;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_TILEPRODUCTS_H
