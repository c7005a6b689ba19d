//===- Invariance.cpp - Which values are the same in every call -----------===//

#include "Invariance.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

static bool isWeight(BlockArgument argument) {
  auto function =
      dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
  // The block of a `gpu.func` has more arguments than its type.
  return function && argument.getOwner()->isEntryBlock() &&
         argument.getArgNumber() < function.getNumArguments() &&
         function.getArgAttr(argument.getArgNumber(),
                             QntDialect::weightAttrName);
}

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
    if ((op->getNumRegions() != 0 && !isa<linalg::GenericOp>(op)) ||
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

Value qnt::findWeight(Value tensor) {
  while (isa_and_present<PermuteOp, ReshapeOp, tensor::CollapseShapeOp,
                         tensor::ExpandShapeOp, tensor::CastOp,
                         linalg::TransposeOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  auto argument = dyn_cast<BlockArgument>(tensor);
  if (!argument)
    return tensor.getDefiningOp<arith::ConstantOp>() ? tensor : Value();
  return isWeight(argument) ? tensor : Value();
}
