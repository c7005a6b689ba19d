//===- InputTransforms.h - Layers that change their inputs first ----------===//
//
// Such a layer computes `(x * pre_quant_scale)[input_order]` times its
// `transformed_weight`. It has no `weight`, which would be taken for the whole.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_CHECKPOINT_INPUTTRANSFORMS_H
#define QNT_LIB_CHECKPOINT_INPUTTRANSFORMS_H

#include "qnt/Checkpoint/Checkpoint.h"

namespace mlir::qnt {

inline constexpr StringLiteral transformedWeightName = "transformed_weight",
                               inputOrderName = "input_order",
                               inputScaleName = "pre_quant_scale";

/// Makes one `weight` of each such layer whose `transformed_weight` is `f32`.
void joinInputTransforms(std::vector<Entry> &entries);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_INPUTTRANSFORMS_H
