//===- HoistOutOfRegions.cpp - Work on weights out of loops ---------------===//

#include "Generalize.h"
#include "Invariance.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

void qnt::hoistWeightsOutOfRegions(Operation *root) {
  InvarianceAnalysis invariance(root);
  root->walk([&](Operation *op) {
    if (!isa_and_present<QntDialect>(op->getDialect()) &&
        !isa<arith::ConstantOp>(op))
      return;
    if (op->getNumResults() == 0 ||
        invariance.getStage(op->getResult(0)) == Stage::Call)
      return;
    auto isOutside = [&](Value operand) {
      return !op->getParentOp()->isAncestor(
          operand.getParentBlock()->getParentOp());
    };
    while (isa<RegionBranchOpInterface>(op->getParentOp()) &&
           llvm::all_of(op->getOperands(), isOutside))
      op->moveBefore(op->getParentOp());
  });
}
