//===- Attention.h - The shapes of attention's operands -------------------===//

#ifndef QNT_LIB_DIALECT_QNT_IR_ATTENTION_H
#define QNT_LIB_DIALECT_QNT_IR_ATTENTION_H

#include "Format/ShapeRules.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

template <typename Extents>
AttentionShapes<Extents>
getAttentionShapes(AttentionOp op, function_ref<Extents(Value)> getShape) {
  auto ifGiven = [&](Value operand) {
    return operand ? getShape(operand) : Extents();
  };
  return {getShape(op.getQueries()), getShape(op.getKeys()),
          getShape(op.getValues()),  ifGiven(op.getLengths()),
          ifGiven(op.getMask()),     ifGiven(op.getSinks())};
}

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_IR_ATTENTION_H
