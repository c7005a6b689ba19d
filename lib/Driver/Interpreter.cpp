//===- Interpreter.cpp - Running a function through the reference ---------===//

#include "qnt/Driver/Interpreter.h"

#include "Conversion/Passes.h"
#include "Interpreter/Evaluate.h"
#include "Interpreter/InterpretLinalg.h"
#include "Interpreter/InterpretScalars.h"
#include "Runtime/FloatModes.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Pass/PassManager.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Dialect/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qnt;

using Results = FailureOr<HostValues>;

static bool isTrue(const HostValue &condition) {
  return condition.parts[0].getBits(0) & 1;
}

static HostValue makeScalar(Type type, uint64_t bits) {
  HostTensor tensor = cantFail(HostTensor::create(
      {{}, getElementKind(type).value_or(ElementKind::I64)}));
  tensor.setBits(0, bits);
  return HostValue::plain(tensor);
}

namespace {
class Interpreter {
public:
  Results call(func::FuncOp function, ArrayRef<HostValue> inputs);

private:
  /// Gives the operands of the region's terminator.
  Results run(Region &region, ArrayRef<HostValue> arguments);
  Results run(Operation *op, const HostValues &operands);
  Results runFor(scf::ForOp op, const HostValues &operands);
  Results runWhile(scf::WhileOp op, HostValues carried);

  SmallVector<Operation *> callers;
  DenseMap<Value, HostValue> values;
};
} // namespace

Results Interpreter::call(func::FuncOp function, ArrayRef<HostValue> inputs) {
  if (function.isExternal() || llvm::is_contained(callers, function))
    return emitError(function.getLoc(), "can't run @")
           << function.getName()
           << "; expected a function that has a body and doesn't recurse";
  callers.push_back(function);
  Results results = run(function.getBody(), inputs);
  callers.pop_back();
  return results;
}

Results Interpreter::run(Region &region, ArrayRef<HostValue> arguments) {
  if (region.empty())
    return HostValues();
  for (auto [argument, input] :
       llvm::zip_equal(region.getArguments(), arguments))
    values[argument] = input;
  for (Operation &op : region.front()) {
    HostValues operands;
    for (Value operand : op.getOperands())
      operands.push_back(values.at(operand));
    if (isa<func::ReturnOp, scf::YieldOp, scf::ConditionOp>(op))
      return operands;
    Results results = run(&op, operands);
    if (failed(results))
      return failure();
    for (auto [result, value] : llvm::zip_equal(op.getResults(), *results))
      values[result] = std::move(value);
  }
  llvm_unreachable("evaluate() refuses every other terminator");
}

Results Interpreter::runFor(scf::ForOp op, const HostValues &operands) {
  // 128 bits hold any bound, signed or not, and the last increment.
  Type type = op.getInductionVar().getType();
  unsigned width = getScalarWidth(type);
  auto getBound = [&](size_t index) {
    APInt bound = APInt(64, operands[index].parts[0].getBits(0)).trunc(width);
    return op.getUnsignedCmp() ? bound.zext(128) : bound.sext(128);
  };
  APInt end = getBound(1), step = getBound(2);
  if (!step.isStrictlyPositive())
    return op.emitOpError("needs a step of 1 or more, but got ")
           << step.getSExtValue();
  Results carried = HostValues(llvm::drop_begin(operands, 3));
  for (APInt at = getBound(0); at.slt(end) && succeeded(carried); at += step) {
    carried->insert(carried->begin(),
                    makeScalar(type, at.trunc(width).getZExtValue()));
    carried = run(op.getRegion(), *carried);
  }
  return carried;
}

Results Interpreter::runWhile(scf::WhileOp op, HostValues carried) {
  while (true) {
    Results decided = run(op.getBefore(), carried);
    if (failed(decided))
      return failure();
    HostValues forwarded(llvm::drop_begin(*decided));
    if (!isTrue(decided->front()))
      return forwarded;
    Results next = run(op.getAfter(), forwarded);
    if (failed(next))
      return failure();
    carried = std::move(*next);
  }
}

static Results extract(tensor::ExtractOp op, ArrayRef<HostValue> operands) {
  Shape position;
  for (const HostValue &index : operands.drop_front())
    position.push_back(index.parts[0].getInteger(0));
  FailureOr<uint64_t> bits = readElement(op, operands[0].parts[0], position);
  if (failed(bits))
    return failure();
  return HostValues{makeScalar(op.getType(), *bits)};
}

static Results bitcast(tensor::BitcastOp op, const HostValue &source) {
  std::optional<ElementKind> kind = getElementKind(op.getType());
  if (!kind || !op.getType().hasRank() ||
      !mayBeEqual(source.shape, op.getType().getShape()))
    return op.emitOpError("can't see a tensor of shape ")
           << formatShape(source.shape) << " as " << op.getType();
  return HostValues{
      HostValue::plain(source.parts[0].view({source.shape, *kind}))};
}

static Results runScalarOp(Operation *op, ArrayRef<HostValue> operands) {
  FailureOr<uint64_t> bits = interpretScalarOp(
      op, llvm::map_to_vector<3>(operands, [](const HostValue &operand) {
        return operand.parts[0].getBits(0);
      }));
  if (failed(bits))
    return failure();
  return HostValues{makeScalar(op->getResult(0).getType(), *bits)};
}

Results Interpreter::run(Operation *op, const HostValues &operands) {
  if (isa<arith::SelectOp>(op) && op->getOperand(0).getType().isInteger())
    return HostValues{operands[isTrue(operands[0]) ? 1 : 2]};
  if (isScalarArith(op))
    return runScalarOp(op, operands);
  return TypeSwitch<Operation *, Results>(op)
      .Case([&](func::CallOp callOp) {
        return call(SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
                        op, callOp.getCalleeAttr()),
                    operands);
      })
      .Case([&](linalg::LinalgOp structured) {
        return interpretLinalg(structured, values);
      })
      .Case([&](scf::ForOp loop) { return runFor(loop, operands); })
      .Case([&](scf::WhileOp loop) { return runWhile(loop, operands); })
      .Case([&](scf::IfOp) {
        return run(op->getRegion(!isTrue(operands[0])), {});
      })
      .Case([&](tensor::ExtractOp read) { return extract(read, operands); })
      .Case([&](tensor::BitcastOp cast) { return bitcast(cast, operands[0]); })
      .Case([&](cf::AssertOp assertion) -> Results {
        return isTrue(operands[0]) ? Results(HostValues())
                                   : op->emitOpError(assertion.getMsg());
      })
      .Default([&](Operation *) { return evaluate(op, operands); });
}

FailureOr<HostValues> qnt::interpret(func::FuncOp function,
                                     ArrayRef<HostValue> inputs) {
  qnt_rt::DefaultFloatModes modes;
  // These respell ops into forms that `evaluate` knows. The compiler runs them
  // too, so test/Run/sweep-upstream.py checks them against NumPy.
  OwningOpRef<ModuleOp> module = function->getParentOfType<ModuleOp>().clone();
  PassManager passes(module.get()->getName());
  passes.addPass(createImportTMTensorPass());
  passes.addPass(createRaiseReshapesPass());
  passes.addPass(createWidenReductionsPass());
  passes.addPass(createConvertElementwiseToLinalgPass());
  passes.addPass(createGeneralizePass());
  passes.addPass(createRaisePass({/*linalgOps=*/false}));
  passes.addPass(createLowerAffinePass());
  if (failed(passes.run(*module)))
    return failure();

  FailureOr<HostValues> outputs = Interpreter().call(
      module->lookupSymbol<func::FuncOp>(function.getName()), inputs);
  for (auto [type, input] : llvm::zip(function.getArgumentTypes(), inputs))
    if (succeeded(outputs) && isBuffer(type))
      outputs->push_back(input);
  return outputs;
}
