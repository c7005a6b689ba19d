//===- CpuSchedule.h - Loop nests over a CPU's threads --------------------===//

#ifndef QNT_LIB_KERNEL_CPU_CPUSCHEDULE_H
#define QNT_LIB_KERNEL_CPU_CPUSCHEDULE_H

#include "Kernel/Ops/Schedule.h"
#include "Kernel/Target/CpuTarget.h"

namespace mlir::qnt {

/// Workspace with one part for each task.
struct TaskMemory {
  Pointer get(Expr task) const { return base + task * stride; }

  Pointer base;
  Expr stride;
};

class CpuSchedule : public Schedule {
public:
  CpuSchedule(Emitter &e, const CpuTarget &cpu) : Schedule(e), cpu(cpu) {}

  int64_t getRunLanes() const override { return 4 * cpu.lanes; }
  void forEachRun(ArrayRef<Expr> extents, ArrayRef<int64_t> cell,
                  function_ref<void(const Run &)> body) override;
  void forEachItem(Expr items, Expr elements, int64_t teamSize,
                   function_ref<void(Expr, const Team &)> body) override;
  void emitMatmul(StorageMatmulOp op) override;
  void emitAttention(StorageAttentionOp op) override;
  Pointer getFault() override;
  void raiseFault() override;

  /// At most one task a thread and a unit, each worth waking a thread for.
  /// `elements` is the whole work, counted in elements that are quantized.
  Expr countTasks(Expr units, Expr elements);
  TaskMemory allocateForTasks(Expr tasks, Type element, Operand count);
  /// Splits `lines` x `length` units among tasks, and visits stretches of
  /// lines. A task calls `enterLine` whenever it comes to another line. Work
  /// that is worth moving to another task has `fewestUnits` units or more.
  void forEachShare(
      Expr tasks, Expr lines, Expr length,
      function_ref<void(Expr task, Expr line, Expr begin, Expr end)> body,
      function_ref<void(Expr task, Expr line)> enterLine = nullptr,
      int64_t fewestUnits = 0);

  const CpuTarget &cpu;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_CPUSCHEDULE_H
