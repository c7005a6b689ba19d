//===- Hoisting.cpp - Moving scalar ops out of control flow ---------------===//

#include "qnt/Dialect/IR/Hoisting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

void qnt::hoistBefore(Operation *op, Operation *ancestor) {
  op->moveBefore(ancestor);
  if (!isa<arith::DivSIOp, arith::DivUIOp, arith::CeilDivSIOp,
           arith::CeilDivUIOp, arith::FloorDivSIOp, arith::RemSIOp,
           arith::RemUIOp>(op) ||
      matchPattern(op->getOperand(1), m_NonZero()))
    return;
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  Value divisor = op->getOperand(1);
  Value one =
      arith::ConstantOp::create(builder, builder.getOneAttr(divisor.getType()));
  op->setOperand(1, arith::MaxUIOp::create(builder, divisor, one));
}
