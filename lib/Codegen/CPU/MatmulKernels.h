//===- MatmulKernels.h - The CPU's two loop nests for ternary matmul ------===//

#ifndef QNT_LIB_CODEGEN_CPU_MATMULKERNELS_H
#define QNT_LIB_CODEGEN_CPU_MATMULKERNELS_H

#include "CpuSchedule.h"
#include "qnt/Codegen/Codec/Matmul.h"

namespace mlir::qnt {

/// Computes each batch's rows from `firstRow` on, with columns in the lanes.
void emitRowKernel(CpuSchedule &schedule, const Matmul &matmul, Expr firstRow);

/// Computes as many of each batch's first rows as suit it, with rows in the
/// lanes, and returns their number.
Expr emitTableKernel(CpuSchedule &schedule, const Matmul &matmul);

/// How many multiply-adds take as long as quantizing one element.
inline constexpr int64_t productsPerElement = 16;

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_CPU_MATMULKERNELS_H
