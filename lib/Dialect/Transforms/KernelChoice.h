//===- KernelChoice.h - The cost model of matmul kernels ------------------===//

#ifndef QNT_LIB_DIALECT_TRANSFORMS_KERNELCHOICE_H
#define QNT_LIB_DIALECT_TRANSFORMS_KERNELCHOICE_H

#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Target/CpuTarget.h"
#include "qnt/Target/GpuTarget.h"

#include <variant>

namespace mlir::qnt {

using Machine = std::variant<CpuTarget, GpuTarget>;

/// The GPU if `chip` names one, else the CPU. Errors are emitted on `op`.
FailureOr<Machine> getMachine(Operation *op, StringRef cpu, StringRef triple,
                              StringRef chip);

/// What the choice of a kernel depends on. Extents may be dynamic.
struct MatmulProblem {
  explicit MatmulProblem(TernaryMatmulOp op);

  /// The rows of the left side that share one matrix of weights.
  int64_t rows;
  int64_t columns, depth;
  /// See `getSegmentLength`.
  int64_t segment;
  bool hasIntegerLhs;
};

/// The op's own `qnt.kernel` if it has one, else the best for the machine.
KernelAttr chooseKernel(TernaryMatmulOp op, bool weightsInPanels,
                        const Machine &machine);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_TRANSFORMS_KERNELCHOICE_H
