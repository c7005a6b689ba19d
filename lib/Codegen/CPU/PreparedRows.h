//===- PreparedRows.h - Activations as a CPU kernel wants them ------------===//

#ifndef QNT_LIB_CODEGEN_CPU_PREPAREDROWS_H
#define QNT_LIB_CODEGEN_CPU_PREPAREDROWS_H

#include "CpuSchedule.h"
#include "qnt/Codegen/Codec/Matmul.h"

namespace mlir::qnt {

/// Each task's own copy of a few rows of the left side, decoded or quantized.
///
/// A row has one slot for each word of each segment, padded with zeros to an
/// even count. What a slot holds is up to the kernel.
class PreparedRows {
public:
  /// A slot has `slotLength` elements: `i8` for integers, else `f32`.
  PreparedRows(CpuSchedule &schedule, const Matmul &matmul, Expr tasks,
               Expr rows, int64_t slotLength);

  /// Fills the first `count` rows. `write` gets the activations of two slots.
  void prepare(Expr task, Expr batch, Expr firstRow, Expr count,
               function_ref<void(Pointer, Expr)> write) const;

  Pointer locateSlots(Expr task, Expr row, Expr segment) const;
  /// Of integer activations; null for floats.
  Expr loadScale(Expr task, Expr row, Expr segment) const;
  Expr loadSum(Expr task, Expr row, Expr segment) const;
  /// In elements.
  Expr getRowStride() const { return rowStride; }

private:
  void prepareRow(Expr task, Expr row, ArrayRef<Expr> line,
                  function_ref<void(Pointer, Expr)> write) const;
  void prepareSegment(Expr task, Expr row, ArrayRef<Expr> line, Expr segment,
                      Expr scale,
                      function_ref<void(Pointer, Expr)> write) const;

  const CpuTarget &cpu;
  const Matmul &matmul;
  int64_t slotLength;
  Expr segmentStride, rowStride;
  TaskMemory slots, scales, sums;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_CPU_PREPAREDROWS_H
