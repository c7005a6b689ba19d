//===- PreparedRows.h - Activations as a CPU kernel wants them ------------===//

#ifndef QNT_LIB_KERNEL_CPU_PREPAREDROWS_H
#define QNT_LIB_KERNEL_CPU_PREPAREDROWS_H

#include "CpuSchedule.h"
#include "Kernel/Ops/Matmul/Matmul.h"

namespace mlir::qnt {

/// How a kernel wants the activations that meet one word of weights.
struct SlotFormat {
  Type element;
  int64_t length;
  /// Fills slots from the `i8` or `f32` activations of one or more words.
  std::function<void(Pointer, Expr)> write;
  /// The kernel's integer weights stand for (weight - `bias`) x `unit`.
  int bias = 0;
  float unit = 1;
};

/// Each task's own copy of a few rows of the left side, decoded or quantized.
///
/// A row has one slot for each word of each segment. Long segments are padded
/// with zeros to an even count.
class PreparedRows {
public:
  PreparedRows(CpuSchedule &schedule, const Matmul &matmul, Expr tasks,
               Expr rows, SlotFormat format);

  /// Fills the first `count` rows.
  void prepare(Expr task, Expr batch, Expr firstRow, Expr count) const;

  Pointer locateSlots(Expr task, Expr row, Expr segment) const;
  /// Of integer activations, times the format's unit. Null for floats.
  Expr loadScale(Expr task, Expr row, Expr segment) const;
  /// What the format's bias adds to an integer sum.
  Expr loadExcess(Expr task, Expr row, Expr segment) const;
  /// The `f32` sum of the activations, if the weights have zeros. It is
  /// scaled for offsets, and not for zero points.
  Expr loadSum(Expr task, Expr row, Expr segment) const;

private:
  Pointer locate(const TaskMemory &memory, Expr task, Expr row,
                 Expr segment) const;
  void prepareRow(Expr task, Expr row, ArrayRef<Expr> line) const;
  void prepareSegment(const Activations &lhs, Expr task, Expr row,
                      ArrayRef<Expr> line, Expr segment, Expr scale) const;

  const CpuTarget &cpu;
  const Matmul &matmul;
  SlotFormat format;
  int64_t slotsPerRun;
  Expr segmentStride, rowStride;
  TaskMemory slots, scales, excesses, sums, computed;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_PREPAREDROWS_H
