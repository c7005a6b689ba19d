//===- OutlineLaunches.h - Launches into kernels --------------------------===//

#ifndef QNT_LIB_PROGRAM_OUTLINELAUNCHES_H
#define QNT_LIB_PROGRAM_OUTLINELAUNCHES_H

#include "Kernel/Target/GpuTarget.h"
#include "Outlining.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::qnt {

/// Moves launches into one `gpu.module`, which it adds for the first.
class Outliner {
public:
  Outliner(ModuleOp module, const GpuTarget &target)
      : module(module), target(target) {}

  void outlineAll(Operation *container, StringRef stem);

  /// See `KernelSet::insert`.
  SymbolRefAttr insert(Operation *kernel);
  gpu::GPUFuncOp lookUp(gpu::LaunchFuncOp launch);
  /// Erases the kernels that nothing launches any more.
  void eraseUnused();

private:
  void addDevice();
  void outline(gpu::LaunchOp launch, StringRef stem);

  ModuleOp module;
  const GpuTarget &target;
  gpu::GPUModuleOp device;
  std::optional<KernelSet> kernels;
};

} // namespace mlir::qnt

#endif // QNT_LIB_PROGRAM_OUTLINELAUNCHES_H
