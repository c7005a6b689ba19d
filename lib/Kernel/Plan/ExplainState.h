//===- ExplainState.h - Why an update copies ------------------------------===//

#ifndef QNT_LIB_KERNEL_PLAN_EXPLAINSTATE_H
#define QNT_LIB_KERNEL_PLAN_EXPLAINSTATE_H

#include "mlir/IR/Value.h"

namespace mlir::qnt {

/// Emits a remark on whether the op writes into this operand's own buffer.
void explainInPlace(OpOperand &target);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_PLAN_EXPLAINSTATE_H
