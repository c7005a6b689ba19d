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

/// Each is defined in the file of its name, but the scaled one with the batch
/// one.
extern const GpuFamily rowFamily, scaledFamily, batchFamily, vectorFamily,
    prefillFamily, warpgroupFamily, gpuDecodingFamily;

/// Whether `LeftRows` can quantize the left side. It does for any family.
bool quantizesRows(const MatmulProblem &problem);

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
