//===- Caches.h - Keys and values, and writes of them ---------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_CACHES_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_CACHES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// The right side of one of attention's matmuls, before it was transposed,
/// widened, dequantized, scaled or repeated for the heads of a group.
struct CacheOperand {
  static Expected<CacheOperand> of(MatmulOp op, bool areKeys);

  /// As `[B, G, S, D]`, for `[B, H, ...]`.
  Expected<Value> arrange(ImplicitLocOpBuilder &builder, int64_t batches,
                          int64_t heads) const;

  /// Its matrices serve equal stretches of the matmul's rows, in order.
  Value tensor;
  /// Whether S is the last axis.
  bool isTransposed;
  double scale = 1;
};

/// Makes attention on the first keys of a cache take the cache, and a length.
void absorbSlices(AttentionOp op);

/// Replaces a generic that takes a new row at one position and a tensor's own
/// elsewhere. Gives the `qnt.update`, or null.
UpdateOp raiseUpdate(linalg::GenericOp op);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_CACHES_H
