//===- SharedRow.h - A row that each block quantizes for itself -----------===//

#ifndef QNT_LIB_KERNEL_GPU_SHAREDROW_H
#define QNT_LIB_KERNEL_GPU_SHAREDROW_H

#include "GpuSchedule.h"
#include "Kernel/Ops/Matmul/Matmul.h"

namespace mlir::qnt {

struct SharedRow {
  /// All `threads` of the block take part, and wait for each other.
  SharedRow(GpuSchedule &schedule, const Activations &lhs, Expr thread,
            int64_t threads);

  /// Sixteen in each element, as four words.
  SharedArray codes;
  Expr scale;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_SHAREDROW_H
