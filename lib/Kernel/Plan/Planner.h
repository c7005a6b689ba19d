//===- Planner.h - One plan for each matmul -------------------------------===//

#ifndef QNT_LIB_KERNEL_PLAN_PLANNER_H
#define QNT_LIB_KERNEL_PLAN_PLANNER_H

#include "Kernel/Ops/Matmul/Problem.h"
#include "Kernel/Target/Machine.h"

namespace mlir::qnt {

/// The target around `op`, with a pass's options in place of its own. Naming a
/// CPU or a chip replaces both.
TargetAttr overrideTarget(Operation *op, StringRef cpu, StringRef triple,
                          StringRef chip);

/// Null if no kernel of the machine reads the right side's layout.
PlanAttr planMatmul(MLIRContext *context, const MatmulProblem &problem,
                    const Machine &machine);

/// Plans may have been written by hand, or chosen for another machine.
Error checkPlan(PlanAttr plan, const MatmulProblem &problem,
                const Machine &machine);

/// All that `qnt-select-kernels` decides for one matmul.
struct MatmulChoice {
  /// With the layout that the right side has, or will be given.
  MatmulProblem problem;
  PlanAttr plan;
  /// Why weights that stay the same get no layout.
  StringRef whyNoLayout;
};

/// Keeps a layout or a plan that the op has, and fails if it doesn't suit.
FailureOr<MatmulChoice> chooseMatmul(MatmulOpInterface op,
                                     bool areWeightsInvariant,
                                     const Machine &machine);

/// As in "int8 dot kernel with 4x16 tiles up to 14 rows, then the table
/// kernel".
std::string describePlan(PlanAttr plan, const Machine &machine);

/// Why each family that is meant for such formats doesn't apply, if it doesn't.
SmallVector<std::string> findObstacles(const MatmulProblem &problem,
                                       const Machine &machine);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_PLAN_PLANNER_H
