//===- MatmulKernels.h - The CPU's loop nests for matmul ------------------===//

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

/// Computes all rows or none, and returns their number.
Expr emitStagedKernel(CpuSchedule &schedule, const Matmul &matmul);

/// How many tasks suit `rows` rows of each batch, in so many units a batch.
inline Expr countTasks(CpuSchedule &schedule, const Matmul &matmul, Expr rows,
                       Expr units) {
  constexpr int64_t productsPerElement = 16;
  return schedule.countTasks(matmul.batches * units,
                             matmul.batches * rows * matmul.columns *
                                 matmul.depth / productsPerElement);
}

/// Any formats, decoded in registers.
void emitDecodingKernel(CpuSchedule &schedule, DecodedMatmul matmul);

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_CPU_MATMULKERNELS_H
