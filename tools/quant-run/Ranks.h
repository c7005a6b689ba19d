//===- Ranks.h - This process among those that mpirun started -------------===//

#ifndef QNT_TOOLS_QUANT_RUN_RANKS_H
#define QNT_TOOLS_QUANT_RUN_RANKS_H

#include "mlir/IR/BuiltinOps.h"
#include "qnt/Format/Support.h"

namespace mlir::qnt {

class Ranks {
public:
  /// Starts MPI if the module has a `shard.grid`.
  Error join(ModuleOp module);
  /// Every rank must get here. One that fails just exits, and `mpirun` then
  /// ends the others.
  void leave() const;

  int rank = 0;
  int size = 1;

private:
  int (*finalize)() = nullptr;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_RUN_RANKS_H
