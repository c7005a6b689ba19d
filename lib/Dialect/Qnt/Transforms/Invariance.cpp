//===- Invariance.cpp - Which values are the same in every call -----------===//

#include "Invariance.h"

#include "Weights.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

InvarianceAnalysis::InvarianceAnalysis(Operation *root) {
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto function = dyn_cast<FunctionOpInterface>(op)) {
      if (function.isExternal())
        return;
      for (BlockArgument argument : function.getArguments())
        if (isWeight(argument))
          stages[argument] = Stage::Load;
      return;
    }
    if ((op->getNumRegions() != 0 &&
         !isa<linalg::LinalgOp, tensor::PadOp>(op)) ||
        !isMemoryEffectFree(op))
      return;
    Stage stage = Stage::Compile;
    for (Value operand : op->getOperands())
      stage = std::max(stage, getStage(operand));
    visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *captured) {
      stage = std::max(stage, getStage(captured->get()));
    });
    for (Value result : op->getResults())
      stages[result] = stage;
  });
}
