//===- Divisions.cpp - Which integer divisions can fail -------------------===//

#include "Divisions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

bool qnt::isSignedDivision(Operation *op) {
  return isa<arith::DivSIOp, arith::CeilDivSIOp, arith::FloorDivSIOp,
             arith::RemSIOp>(op);
}

bool qnt::isDivision(Operation *op) {
  return isSignedDivision(op) ||
         isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp>(op);
}

bool qnt::isUnsafeDivision(Operation *op) {
  APInt divisor;
  return isDivision(op) &&
         (!matchPattern(op->getOperand(1), m_ConstantInt(&divisor)) ||
          divisor.isZero() || (isSignedDivision(op) && divisor.isAllOnes()));
}

llvm::Error qnt::checkDivisors(ArrayRef<AffineMap> maps) {
  auto visit = [](AffineExpr expr) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add ||
        expr.getKind() == AffineExprKind::Mul)
      return WalkResult::advance();
    auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
    return WalkResult(success(divisor && divisor.getValue() > 0));
  };
  for (AffineMap map : maps)
    for (AffineExpr result : map.getResults())
      if (result.walk(visit).wasInterrupted())
        return makeError("expected indexing maps that divide only by positive "
                         "constants, but got {0}",
                         map);
  return Error::success();
}
