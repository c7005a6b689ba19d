//===- Families.h - The CPU's table of matmul kernels ---------------------===//

#ifndef QNT_LIB_KERNEL_CPU_FAMILIES_H
#define QNT_LIB_KERNEL_CPU_FAMILIES_H

#include "CpuSchedule.h"
#include "Kernel/Ops/Matmul/Family.h"
#include "Kernel/Ops/Matmul/Matmul.h"

namespace mlir::qnt {

/// The rows of each batch that a kernel is offered: those from `first` on, if
/// there are at least `fewest`.
struct RowOffer {
  /// All that are offered or none, of a batch's `rows`.
  Expr countAccepted(Expr rows) const {
    Expr offered = rows - first;
    return fewest ? select(offered < fewest, 0, offered) : offered;
  }

  Expr first;
  int64_t fewest;
};

struct CpuFamily : Family<CpuTarget> {
  /// Returns the first row that it leaves to the kernels for fewer rows.
  Expr (*emit)(CpuSchedule &, StorageMatmulOp, KernelAttr, RowOffer);
};

/// Each is defined beside the kernel or the microkernel of its name.
extern const CpuFamily amxInt8Family, amxBf16Family, bfmmlaFamily, dpbf16Family,
    mmlaFamily, dotFamily, stagedDotFamily, lookupFamily, fmaFamily,
    tableFamily, stagedFamily, cpuDecodingFamily;

/// For a family's `quantizesLhs`.
inline bool quantizesIntegerLhs(const MatmulProblem &problem) {
  return problem.hasIntegerLhs();
}

ArrayRef<const CpuFamily *> getFamilies(const CpuTarget &cpu);
PanelForm choosePanelForm(const MatmulProblem &problem, const CpuTarget &cpu);
/// At least one family must apply.
SmallVector<KernelAttr> chooseKernels(MLIRContext *context,
                                      const MatmulProblem &problem,
                                      const CpuTarget &cpu);

/// How many tasks suit `rows` rows of each batch, in so many units a batch.
Expr countTasks(CpuSchedule &schedule, const Product &product, Expr rows,
                Expr units);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_FAMILIES_H
