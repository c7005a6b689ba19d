//===- FloatTile.h - The multiplier of staged floats ----------------------===//

#ifndef QNT_LIB_KERNEL_CPU_FLOATTILE_H
#define QNT_LIB_KERNEL_CPU_FLOATTILE_H

#include "Kernel/Target/CpuTarget.h"

namespace mlir::qnt {

/// A tile of sums in registers, as in any BLAS. For each `k` it loads `vectors`
/// vectors of the right side, and multiplies them by each row's element of the
/// left side. Sum `row * vectors + v` has columns `v * cpu.lanes` and on.
struct FloatTile {
  /// K goes in steps of so many.
  static constexpr int64_t unroll = 4;
  /// Any even number of rows from 4 is a sum of these heights.
  static constexpr int64_t tall = 6, shorter = 4;

  /// With `tall` rows, their sums fill three quarters of the registers.
  static int64_t countVectors(const CpuTarget &cpu) {
    return cpu.vectorRegisters / 8;
  }
  /// The number of rows that `forEachHeight` covers.
  static Expr padRows(Expr rows) { return max((rows + 1) / 2 * 2, shorter); }
  /// Visits tiles that cover so many padded rows, as (first row, height).
  static void forEachHeight(Expr rows, function_ref<void(Expr, int64_t)> body);

  /// Sums `length` elements of K. `eachStep` is called with the first `k` of
  /// each step. The sums start from `initial`, or else from zero.
  Exprs multiply(const CpuTarget &cpu, Expr length,
                 function_ref<void(Expr)> eachStep = nullptr,
                 function_ref<Exprs()> initial = nullptr) const;

  int64_t rows, vectors;
  /// The left side has a line for each row, and the right one for each `k`.
  Pointer lhs, rhs;
  Operand lhsStride;
  int64_t rhsStride;
  /// From one `k` of the left side to the next.
  Operand lhsStep = 1;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_FLOATTILE_H
