//===- Weights.cpp - Finding the weights behind a tensor ------------------===//

#include "Weights.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

bool qnt::isWeight(BlockArgument argument) {
  auto function =
      dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
  // The block of a `gpu.func` has more arguments than its type.
  return function && argument.getOwner()->isEntryBlock() &&
         argument.getArgNumber() < function.getNumArguments() &&
         function.getArgAttr(argument.getArgNumber(),
                             QntDialect::weightAttrName);
}

bool qnt::isWidening(Operation *op) {
  if (auto cast = dyn_cast<CastOp>(op))
    return cast.getType().getElementType().isF32();
  auto map = dyn_cast<linalg::LinalgOp>(op);
  if (!map)
    return isa<arith::ExtFOp>(op);
  if (map.getNumDpsInputs() != 1 || op->getNumResults() != 1 ||
      map.getNumReductionLoops() != 0 || !isMemoryEffectFree(op))
    return false;
  Block &body = *map.getBlock();
  auto widening =
      body.getTerminator()->getOperand(0).getDefiningOp<arith::ExtFOp>();
  return widening && widening.getIn() == body.getArgument(0);
}

Value qnt::findWeight(Value tensor) {
  while (Operation *op = tensor.getDefiningOp()) {
    if (isa<arith::ConstantOp>(op))
      return isa<RankedTensorType>(tensor.getType()) ? tensor : Value();
    if (!isWidening(op) &&
        !isa<PermuteOp, ReshapeOp, tensor::CollapseShapeOp,
             tensor::ExpandShapeOp, tensor::CastOp, linalg::TransposeOp>(op))
      return {};
    tensor = op->getOperand(0);
  }
  return isWeight(cast<BlockArgument>(tensor)) ? tensor : Value();
}

std::string qnt::getWeightName(Value weight) {
  if (auto argument = dyn_cast<BlockArgument>(weight)) {
    auto function =
        cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
    if (auto name = function.getArgAttrOfType<StringAttr>(
            argument.getArgNumber(), QntDialect::weightAttrName))
      return name.str();
  }
  if (auto place = weight.getLoc()->findInstanceOf<NameLoc>())
    return place.getName().str();
  auto constant = weight.getDefiningOp<arith::ConstantOp>();
  auto resource = constant
                      ? dyn_cast<DenseResourceElementsAttr>(constant.getValue())
                      : nullptr;
  return resource ? resource.getRawHandle().getKey().str() : "";
}

std::string qnt::describeWeight(Value weight) {
  std::string name = getWeightName(weight);
  return (name.empty() ? "weights " : "'" + name + "' ") +
         formatShape(getLogicalShape(weight.getType()));
}
