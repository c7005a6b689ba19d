//===- Folding.cpp - Computing large constants quickly --------------------===//

#include "Folding.h"
#include "Interpreter/Evaluate.h"
#include "Materialize.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/IRMapping.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

static bool repaysCompiling(Operation *op, ArrayRef<HostValue> operands) {
  // The reference takes as long for so many elements as compiling does.
  static constexpr int64_t fewestElements = 1 << 21;
  // These copy nothing.
  if (isa<AssembleOp, DisassembleOp, ReshapeOp>(op))
    return false;
  return llvm::any_of(operands, [](const HostValue &operand) {
    return countElements(operand.shape) >= fewestElements;
  });
}

FailureOr<HostValues> qnt::evaluateQuickly(Operation *op,
                                           ArrayRef<HostValue> operands) {
  auto *kernels = dyn_cast_if_present<KernelFoldingInterface>(op->getDialect());
  // Where kernels fail, the reference says why.
  if (kernels && repaysCompiling(op, operands))
    if (std::optional<HostValues> results = kernels->run(op, operands))
      return std::move(*results);
  return evaluate(op, operands);
}

void qnt::foldChain(Value tensor) {
  // The interpreter takes as long for so many elements as compiling does.
  static constexpr int64_t fewestElements = 1 << 15;
  auto *kernels = tensor.getContext()
                      ->getLoadedDialect<QntDialect>()
                      ->getRegisteredInterface<KernelFoldingInterface>();
  BackwardSliceOptions options;
  options.inclusive = true;
  options.omitUsesFromAbove = false;
  SetVector<Operation *> chain;
  // The function's own compilation would come back here for an `assemble`.
  if (!kernels || !countElements(getLogicalShape(tensor.getType())) ||
      failed(getBackwardSlice(tensor, &chain, options)) || chain.size() < 2 ||
      llvm::any_of(chain, llvm::IsaPred<AssembleOp>))
    return;

  ImplicitLocOpBuilder builder(tensor.getLoc(), tensor.getContext());
  OwningOpRef<func::FuncOp> function =
      func::FuncOp::create(builder, "main", builder.getFunctionType({}, {}));
  Block *body = function->addEntryBlock();
  builder.setInsertionPointToStart(body);
  IRMapping mapping;
  HostValues operands;
  bool isSmall = true;
  for (Operation *op : chain) {
    Type type = op->getResult(0).getType();
    isSmall &= countElements(getLogicalShape(type)) < fewestElements;
    if (!isa<ConstantOp, arith::ConstantOp>(op) || type.isIntOrIndexOrFloat() ||
        !isPassable(type)) {
      builder.clone(*op, mapping)->removeAttr(foldsAttrName);
      continue;
    }
    FailureOr<HostValues> data = evaluate(op, {});
    if (failed(data))
      return;
    operands.push_back(data->front());
    mapping.map(op->getResult(0), body->addArgument(type, op->getLoc()));
  }
  // Unpacking bits into bytes grows by 8 at most.
  int64_t given = 0;
  for (const HostValue &operand : operands)
    for (const HostTensor &part : operand.parts)
      given += int64_t(part.getBytes().size());
  if (countElements(getLogicalShape(tensor.getType())) >
      8 * given + fewestElements)
    return;
  func::ReturnOp::create(builder, mapping.lookup(tensor));
  function->setType(
      builder.getFunctionType(body->getArgumentTypes(), tensor.getType()));
  std::optional<HostValues> results =
      kernels->call(*function, operands, isSmall);
  if (!results)
    return;
  builder.setInsertionPointAfterValue(tensor);
  tensor.replaceAllUsesWith(materialize(builder, tensor.getLoc(),
                                        tensor.getType(), results->front()));
}
