//===- Hoisting.cpp - Moving scalar ops out of control flow ---------------===//

#include "Hoisting.h"

#include "Divisions.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

void qnt::hoistBefore(Operation *op, Operation *ancestor) {
  op->moveBefore(ancestor);
  if (!isUnsafeDivision(op))
    return;
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  Value divisor = op->getOperand(1);
  Value one =
      arith::ConstantOp::create(builder, builder.getOneAttr(divisor.getType()));
  op->setOperand(1, arith::MaxUIOp::create(builder, divisor, one));
}
