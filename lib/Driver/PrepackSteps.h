//===- PrepackSteps.h - Prepacking a few weights at a time ----------------===//

#ifndef QNT_LIB_DRIVER_PREPACKSTEPS_H
#define QNT_LIB_DRIVER_PREPACKSTEPS_H

#include "qnt/Pipelines/Pipelines.h"
#include "qnt/Program/Signature.h"

namespace mlir::qnt {

/// Whether `--qnt-hoist-weights` made it, to do the work on weights.
bool isPrepack(func::FuncOp function);

/// Makes a compilation cut `f_prepack` into steps, so that a host can let go of
/// some weights before the next are copied. `plan` gets each weight's step, as
/// in "0 0 1 0 2".
void prepackInSteps(PipelineOptions &options, std::string &plan);

/// For each step, a signature with only its own weights.
std::vector<Signature> getPrepackSteps(const Signature &whole, StringRef plan);

} // namespace mlir::qnt

#endif // QNT_LIB_DRIVER_PREPACKSTEPS_H
