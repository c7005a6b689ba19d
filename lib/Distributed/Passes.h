//===- Passes.h - Programs on several ranks -------------------------------===//

#ifndef QNT_LIB_DISTRIBUTED_PASSES_H
#define QNT_LIB_DISTRIBUTED_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qnt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Distributed/Passes.h.inc"

/// Lets upstream's `shard-partition` split matmuls and the ops that make their
/// weights.
void registerShardingModels(DialectRegistry &registry);

/// Says whose ABI the module is for: `MPICH` or `OpenMPI`.
void nameMpi(ModuleOp module, StringRef implementation);

} // namespace mlir::qnt

#endif // QNT_LIB_DISTRIBUTED_PASSES_H
