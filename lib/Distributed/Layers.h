//===- Layers.h - Cutting whole layers across ranks -----------------------===//

#ifndef QNT_LIB_DISTRIBUTED_LAYERS_H
#define QNT_LIB_DISTRIBUTED_LAYERS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"

namespace mlir::qnt {

/// Cuts each stretch that starts at matmuls' columns and ends at others' sums.
/// Gives the matmuls that it has cut.
FailureOr<DenseSet<Operation *>> cutLayers(func::FuncOp function,
                                           shard::GridOp grid);

/// What a share of an axis must be a multiple of.
int64_t getGrain(Type type, int64_t axis);

/// An error, with what would do, unless the shares are equal and whole grains.
LogicalResult checkBoundaries(Operation *op, StringRef name, int64_t extent,
                              int64_t grain, int64_t ranks);

} // namespace mlir::qnt

#endif // QNT_LIB_DISTRIBUTED_LAYERS_H
