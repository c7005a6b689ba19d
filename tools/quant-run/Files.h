//===- Files.h - A function's inputs and outputs as files -----------------===//

#ifndef QNT_TOOLS_QUANT_RUN_FILES_H
#define QNT_TOOLS_QUANT_RUN_FILES_H

#include "Ranks.h"
#include "Reference/Ops.h"
#include "Weights/NamedWeights.h"

namespace mlir::qnt {

/// Reads one source for each storage tensor of each argument. Each of `shapes`,
/// such as `1=8x203`, gives the logical shape of a quantized argument. The
/// source of a `{qnt.share}` argument holds this rank's share, or the whole.
/// Any `weights` give the named arguments, which then have no source.
Expected<HostValues> readInputs(func::FuncOp function,
                                ArrayRef<std::string> sources,
                                ArrayRef<std::string> shapes,
                                const Ranks &ranks,
                                const std::optional<NamedWeights> &weights);

/// There must be no path, or one for each storage tensor of each result.
Error checkOutputs(func::FuncOp function, ArrayRef<std::string> paths);
Error writeOutputs(func::FuncOp function, ArrayRef<HostValue> outputs,
                   ArrayRef<std::string> paths);
/// Prints each storage tensor on a line, as an MLIR constant.
void printOutputs(func::FuncOp function, ArrayRef<HostValue> outputs);

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_RUN_FILES_H
