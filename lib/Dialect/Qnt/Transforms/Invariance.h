//===- Invariance.h - Which values are the same in every call -------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_INVARIANCE_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_INVARIANCE_H

#include "mlir/IR/Value.h"

namespace mlir::qnt {

/// When a value is first known. An op's results are known once its last operand
/// is.
enum class Stage : uint8_t { Compile, Load, Call };

class InvarianceAnalysis {
public:
  explicit InvarianceAnalysis(Operation *root);

  Stage getStage(Value value) const {
    return stages.lookup_or(value, Stage::Call);
  }

private:
  DenseMap<Value, Stage> stages;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_INVARIANCE_H
