//===- MatmulKernels.h - The GPU's kernels for matmul ---------------------===//

#ifndef QNT_LIB_CODEGEN_GPU_MATMULKERNELS_H
#define QNT_LIB_CODEGEN_GPU_MATMULKERNELS_H

#include "MmaMatmul.h"
#include "qnt/Codegen/Codec/Matmul.h"

namespace mlir::qnt {

// These are launched only if they apply.
void emitVectorKernel(GpuSchedule &schedule, const Matmul &matmul,
                      Expr applies);
void emitBatchKernel(GpuSchedule &schedule, MmaMatmul matmul, Expr applies);
void emitPrefillKernel(GpuSchedule &schedule, const MmaMatmul &matmul,
                       Expr applies);
void emitWarpgroupKernel(GpuSchedule &schedule, const MmaMatmul &matmul,
                         Expr applies);

/// Any formats, decoded in registers.
void emitDecodingKernel(GpuSchedule &schedule, const DecodedMatmul &matmul);

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_GPU_MATMULKERNELS_H
