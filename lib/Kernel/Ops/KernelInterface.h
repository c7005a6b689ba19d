//===- KernelInterface.h - Ops that generate kernels ----------------------===//

#ifndef QNT_LIB_KERNEL_OPS_KERNELINTERFACE_H
#define QNT_LIB_KERNEL_OPS_KERNELINTERFACE_H

#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::qnt {

class Schedule;

/// Gives every storage op the interface.
void registerKernelModels(DialectRegistry &registry);

} // namespace mlir::qnt

#include "Kernel/Ops/KernelInterface.h.inc"

#endif // QNT_LIB_KERNEL_OPS_KERNELINTERFACE_H
