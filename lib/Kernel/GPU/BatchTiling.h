//===- BatchTiling.h - Choosing the batch kernel's tiles ------------------===//

#ifndef QNT_LIB_KERNEL_GPU_BATCHTILING_H
#define QNT_LIB_KERNEL_GPU_BATCHTILING_H

#include "MmaPlan.h"

namespace mlir::qnt {

Tiling tileBatch(const MatmulProblem &problem, const GpuTarget &gpu,
                 int64_t rows);
StringRef checkBatchTiling(const MatmulProblem &problem, const GpuTarget &gpu,
                           KernelAttr kernel);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_BATCHTILING_H
