//===- Queue.h - Slots of shared memory that warps hand on ----------------===//

#ifndef QNT_LIB_KERNEL_GPU_QUEUE_H
#define QNT_LIB_KERNEL_GPU_QUEUE_H

#include "Kernel/Target/GpuTarget.h"

namespace mlir::qnt {

/// Slots that some warps fill and others empty, in order. A *turn* is an `i32`
/// that counts slots through two rounds, and starts at 0.
struct Queue {
  /// Each number is of arrivals at a slot's barrier.
  void init(int64_t fillers, int64_t emptiers) const;
  Expr advance(Expr turn, Operand count = 1) const;
  Pointer locate(Expr turn) const { return slots + getSlot(turn) * slotBytes; }
  Pointer awaitEmpty(Expr turn) const;
  Pointer awaitFull(Expr turn) const;
  Pointer getFullBarrier(Expr turn) const { return barriers + getSlot(turn); }
  Pointer getEmptyBarrier(Expr turn) const {
    return getFullBarrier(turn) + size;
  }
  Expr getSlot(Expr turn) const {
    return select(turn < size, turn, turn - size);
  }

  const GpuTarget &gpu;
  Pointer barriers, slots;
  int64_t size, slotBytes;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_QUEUE_H
