//===- AttentionKernels.h - The kernels of attention on a GPU -------------===//

#ifndef QNT_LIB_KERNEL_GPU_ATTENTIONKERNELS_H
#define QNT_LIB_KERNEL_GPU_ATTENTIONKERNELS_H

#include "GpuSchedule.h"
#include "Kernel/Ops/Attention.h"

namespace mlir::qnt {

/// Takes any attention. It is launched if it `applies`.
void emitScalarAttention(GpuSchedule &schedule, const Attention &attention,
                         Expr applies);

bool suitsTensorCores(const GpuTarget &gpu, const Attention &attention);
/// Gives whether it takes the call, which depends on the operands' alignment.
Expr emitMmaAttention(GpuSchedule &schedule, const Attention &attention);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_ATTENTIONKERNELS_H
