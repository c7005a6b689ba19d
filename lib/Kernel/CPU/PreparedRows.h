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
  /// Whether it wants them as `zipRowPairs` leaves them.
  bool zipsRows = false;
};

/// Each task's own copy of a few rows of the left side, decoded or quantized.
///
/// A row has one slot for each word of each segment. Long segments are padded
/// with zeros to an even count.
class PreparedRows {
public:
  /// If it `defersScales`, `addScaled` leaves the rows' scales to its caller.
  PreparedRows(CpuSchedule &schedule, const Matmul &matmul, Expr tasks,
               Expr rows, SlotFormat format, bool defersScales = false);

  /// Fills the first `count` rows.
  void prepare(Expr task, Expr batch, Expr firstRow, Expr count) const;

  Pointer locateSlots(Expr task, Expr row, Expr segment) const;
  /// Of integer activations, times the format's unit. Null for floats.
  Expr loadScale(Expr task, Expr row, Expr segment) const;
  /// What takes the format's bias out of an integer sum.
  Expr loadCorrection(Expr task, Expr row, Expr segment) const;
  /// Adds a segment's sums to `total`, with the weights' parameters applied.
  Expr addScaled(Expr task, Expr row, Expr segment, Expr total, Expr sums,
                 Parameters rhs) const;
  Expr getRowStride() const { return rowStride; }

private:
  Pointer locate(const TaskMemory &memory, Expr task, Expr row,
                 Expr segment) const;
  void prepareRow(Expr task, Expr row, ArrayRef<Expr> line) const;
  void prepareSegment(const Activations &lhs, Expr task, Expr row,
                      ArrayRef<Expr> line, Expr segment, Expr scale) const;

  const CpuTarget &cpu;
  const Matmul &matmul;
  SlotFormat format;
  bool defersScales;
  int64_t slotsPerRun;
  Expr segmentStride, rowStride;
  TaskMemory slots, scales, corrections, computed;
  /// Of the activations, if the weights have zeros. Those for offsets are
  /// scaled.
  TaskMemory sums;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_PREPAREDROWS_H
