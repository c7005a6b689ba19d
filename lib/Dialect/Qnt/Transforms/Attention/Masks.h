//===- Masks.h - Masks as attention's options -----------------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_MASKS_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_MASKS_H

#include "Scores.h"

namespace mlir::qnt {

/// Gives `op` the causality, the lengths, the window and the mask that have the
/// effect of `masks`. The builder inserts before it.
Error applyMasks(ImplicitLocOpBuilder &builder, AttentionOp op,
                 ArrayRef<Masking> masks);

/// From `[B, heads..., T, last]` to `[B, H, T, last]`. Of fewer axes, B and
/// then H are 1.
SmallVector<OpFoldResult> toFourAxes(ImplicitLocOpBuilder &builder,
                                     ArrayRef<OpFoldResult> sizes);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_MASKS_H
