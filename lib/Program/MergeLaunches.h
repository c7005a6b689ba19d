//===- MergeLaunches.h - Independent small kernels in one launch ----------===//

#ifndef QNT_LIB_PROGRAM_MERGELAUNCHES_H
#define QNT_LIB_PROGRAM_MERGELAUNCHES_H

#include "OutlineLaunches.h"

namespace mlir::qnt {

/// Gives neighboring elementwise ops that don't depend on each other one
/// launch, as a decoder's RoPE and its writes into two caches.
class LaunchMerger {
public:
  explicit LaunchMerger(Outliner &outliner) : outliner(outliner) {}

  /// Takes each storage op once its code is before it.
  void add(Operation *op);

private:
  gpu::LaunchFuncOp merge(gpu::LaunchFuncOp first, gpu::LaunchFuncOp second);

  Outliner &outliner;
  /// The launch that the next op may join, and the buffers that it touches.
  gpu::LaunchFuncOp open;
  SmallVector<Value> read, written;
  DenseMap<std::pair<Attribute, Attribute>, SymbolRefAttr> merged;
};

} // namespace mlir::qnt

#endif // QNT_LIB_PROGRAM_MERGELAUNCHES_H
