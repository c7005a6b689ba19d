//===- WeightsFile.h - Prepacking weights ahead of time -------------------===//

#ifndef QNT_LIB_DRIVER_WEIGHTSFILE_H
#define QNT_LIB_DRIVER_WEIGHTSFILE_H

#include "Checkpoint/OutputFiles.h"
#include "Weights/NamedWeights.h"
#include "qnt/Driver/Executable.h"

namespace mlir::qnt {

/// Adds the file that `qnt_prepacked_load` reads into `memory`.
Error writeWeightsFile(qnt_context *context, const qnt_prepacked *prepacked,
                       qnt_memory memory, StringRef path, OutputFiles &files);

/// Makes a compilation leave out `f` and `f_prepack`. With `weights`, which
/// must be bound, it runs the latter on this machine.
void takeOutPrepacking(CompileOptions &options, const NamedWeights *weights,
                       qnt_context *context, qnt_prepacked *prepacked);

} // namespace mlir::qnt

#endif // QNT_LIB_DRIVER_WEIGHTSFILE_H
