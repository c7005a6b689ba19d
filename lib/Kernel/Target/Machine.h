//===- Machine.h - The CPU or the GPU that a module is for ----------------===//

#ifndef QNT_LIB_KERNEL_TARGET_MACHINE_H
#define QNT_LIB_KERNEL_TARGET_MACHINE_H

#include "CpuTarget.h"
#include "GpuTarget.h"
#include "qnt/Dialect/IR/Types.h"

#include <variant>

namespace mlir::qnt {

using Machine = std::variant<CpuTarget, GpuTarget>;

/// Errors are emitted at `loc`.
FailureOr<Machine> getMachine(TargetAttr target, Location loc);
/// The CPU that runs the entry functions. Beside a GPU, it is a generic one.
FailureOr<CpuTarget> getHostCpu(TargetAttr target, Location loc);

inline const Target &getTarget(const Machine &machine) {
  return *std::visit([](const Target &any) { return &any; }, machine);
}

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_TARGET_MACHINE_H
