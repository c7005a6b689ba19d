//===- AttentionKernels.h - The CPU's two kernels of attention ------------===//

#ifndef QNT_LIB_KERNEL_CPU_ATTENTIONKERNELS_H
#define QNT_LIB_KERNEL_CPU_ATTENTIONKERNELS_H

#include "CpuSchedule.h"
#include "Kernel/Ops/Attention.h"

namespace mlir::qnt {

/// Each takes so many queries of each head: all of them, or none.
void emitFewQueries(CpuSchedule &schedule, const Attention &attention,
                    Expr queries);
void emitManyQueries(CpuSchedule &schedule, const Attention &attention,
                     Expr queries);

/// Visits the vectors of a line, in straight code if it is short.
Exprs forEachVector(const CpuTarget &cpu, Expr width, Exprs carried,
                    function_ref<Exprs(Expr, Exprs)> body);

/// The queries that share a tile of registers in the kernel for many.
int64_t countTileQueries(const CpuTarget &cpu);

/// How many tasks suit so many units, if each query sees every key.
Expr countTasks(CpuSchedule &schedule, const Attention &attention, Expr queries,
                Expr units);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_ATTENTIONKERNELS_H
