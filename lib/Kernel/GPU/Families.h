//===- Families.h - The GPU's table of matmul kernels ---------------------===//

#ifndef QNT_LIB_KERNEL_GPU_FAMILIES_H
#define QNT_LIB_KERNEL_GPU_FAMILIES_H

#include "GpuSchedule.h"
#include "Kernel/Ops/Matmul/Family.h"

namespace mlir::qnt {

struct GpuFamily : Family<GpuTarget> {
  void (*emit)(GpuSchedule &, StorageMatmulOp, KernelAttr, CallOffer);
  /// Whether it can take a call. Set if it `mayLeaveRows`.
  Expr (*accepts)(GpuSchedule &, StorageMatmulOp, KernelAttr) = nullptr;
};

/// Each is defined in the file of its name.
extern const GpuFamily batchFamily, vectorFamily, prefillFamily,
    warpgroupFamily, gpuDecodingFamily;

ArrayRef<const GpuFamily *> getFamilies(const GpuTarget &gpu);
inline PanelForm choosePanelForm(const MatmulProblem &, const GpuTarget &) {
  return PanelForm::Words;
}
/// At least one family must apply.
SmallVector<KernelAttr> chooseKernels(MLIRContext *context,
                                      const MatmulProblem &problem,
                                      const GpuTarget &gpu);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_FAMILIES_H
