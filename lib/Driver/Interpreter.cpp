//===- Interpreter.cpp - Running a function through the reference ---------===//

#include "qnt/Driver/Interpreter.h"

#include "InterpretLinalg.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "qnt/Dialect/IR/Evaluate.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Dialect/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qnt;

static FailureOr<HostValues> run(func::FuncOp function,
                                 ArrayRef<HostValue> inputs,
                                 SmallVector<Operation *> &callers) {
  if (function.isExternal() || llvm::is_contained(callers, function))
    return emitError(function.getLoc(), "can't run @")
           << function.getName()
           << "; expected a function that has a body and doesn't recurse";
  callers.push_back(function);
  DenseMap<Value, HostValue> values;
  for (auto [argument, input] :
       llvm::zip_equal(function.getArguments(), inputs))
    values[argument] = input;

  for (Operation &op : function.front()) {
    HostValues operands;
    for (Value operand : op.getOperands())
      operands.push_back(values.at(operand));
    if (isa<func::ReturnOp>(op)) {
      callers.pop_back();
      return operands;
    }
    auto call = dyn_cast<func::CallOp>(op);
    FailureOr<HostValues> results =
        call ? run(SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
                       call, call.getCalleeAttr()),
                   operands, callers)
        : isa<linalg::LinalgOp>(op)
            ? interpretLinalg(cast<linalg::LinalgOp>(op), values)
            : evaluate(&op, operands);
    if (failed(results))
      return failure();
    for (auto [result, value] : llvm::zip_equal(op.getResults(), *results))
      values[result] = std::move(value);
  }
  llvm_unreachable("evaluate() refuses every other terminator");
}

FailureOr<HostValues> qnt::interpret(func::FuncOp function,
                                     ArrayRef<HostValue> inputs) {
  // These two only respell ops, into forms that `evaluate` knows.
  OwningOpRef<ModuleOp> module = function->getParentOfType<ModuleOp>().clone();
  PassManager passes(module.get()->getName());
  passes.addPass(createConvertElementwiseToLinalgPass());
  passes.addPass(createRaisePass({/*linalgOps=*/false}));
  if (failed(passes.run(*module)))
    return failure();

  SmallVector<Operation *> callers;
  FailureOr<HostValues> outputs = run(
      module->lookupSymbol<func::FuncOp>(function.getName()), inputs, callers);
  for (auto [type, input] : llvm::zip(function.getArgumentTypes(), inputs))
    if (succeeded(outputs) && isBuffer(type))
      outputs->push_back(input);
  return outputs;
}
