//===- KernelChoice.h - The cost model of matmul kernels ------------------===//

#ifndef QNT_LIB_DIALECT_TRANSFORMS_KERNELCHOICE_H
#define QNT_LIB_DIALECT_TRANSFORMS_KERNELCHOICE_H

#include "Invariance.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Format/Plans.h"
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
  /// Nothing if the right side is plain.
  static std::optional<MatmulProblem> of(MatmulOpInterface op);

  /// Why no kernel of this machine reads such weights as panels, if none does.
  StringRef findWhyUntuned(const Machine &machine) const;
  /// Nothing if weights that are known at this stage stay in their store.
  std::optional<PanelLayout> chooseLayout(Stage stage,
                                          const Machine &machine) const;
  /// The op's own `qnt.kernel` if it has one, else the best for the machine.
  /// `layout` is absent for weights in their store.
  KernelAttr chooseKernel(std::optional<PanelLayout> layout,
                          const Machine &machine) const;

  MmaPlan planMma(const GpuTarget &gpu) const;
  KernelAttr chooseGpuKernel(const GpuTarget &gpu, bool isRepacked) const;

  MatmulOpInterface op;
  /// The first is null if it is plain.
  const Scheme *lhs, *rhs;
  bool depthIsLast;
  /// The rows of the left side that share one matrix of weights.
  int64_t rows;
  int64_t columns, depth;
  /// See `multipliesCodes`.
  bool hasIntegerLhs;
  /// See `getSegmentLength`.
  int64_t segment;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_TRANSFORMS_KERNELCHOICE_H
