//===- StagedBytes.h - Integer weights, decoded once for many rows --------===//

#ifndef QNT_LIB_KERNEL_CPU_STAGEDBYTES_H
#define QNT_LIB_KERNEL_CPU_STAGEDBYTES_H

#include "PreparedRows.h"

namespace mlir::qnt {

/// Each task's copy of a few panels, along all of K, as `WeightBytes` and with
/// parameters of `f32`. It has a line for each slice of each word, and then
/// zeros up to a multiple of 16 lines.
class StagedBytes {
public:
  StagedBytes(CpuSchedule &schedule, const Matmul &matmul, Expr tasks,
              int64_t slots);

  /// Whether panels aren't such lines already.
  static bool needsDecoding(const Scheme &scheme);

  void stage(Expr task, int64_t slot, Expr panel) const;
  void stageParameters(Expr task, int64_t slot, Expr panel) const;

  Pointer locate(Expr task, int64_t slot) const;
  Parameters loadParameters(Expr task, int64_t slot, Operand column,
                            int64_t lanes, Expr block) const;

private:
  Pointer locateParameters(Expr task, int64_t slot, Expr block) const;

  const CpuTarget &cpu;
  const Matmul &matmul;
  int64_t slices, planes;
  Expr lines;
  TaskMemory bytes, parameters;
};

/// Slots whose activations are in the order of a word's slices, as elements of
/// 8 or 16 bits.
SlotFormat makeSliceSlots(const Matmul &matmul, unsigned bits = 8);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_STAGEDBYTES_H
