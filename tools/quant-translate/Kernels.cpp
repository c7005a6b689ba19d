//===- Kernels.cpp - Quantizing and dequantizing whole tensors ------------===//

#include "Kernels.h"

#include "Reference/Ops.h"
#include "qnt/Dialect/IR/Types.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;

Type Kernels::getType(const Scheme &scheme, size_t rank) {
  session.context.getOrLoadDialect<QntDialect>();
  return QuantizedTensorType::get(Shape(rank, dynamicExtent),
                                  Float32Type::get(&session.context), scheme);
}

Expected<HostValue> Kernels::run(ArrayRef<HostValue> inputs,
                                 ArrayRef<Type> types, Type to,
                                 const Twine &op) {
  SmallVector<std::string> arguments;
  for (auto [index, type] : llvm::enumerate(types))
    arguments.push_back(llvm::formatv("%{0}: {1}", index, type));
  std::string text =
      llvm::formatv("func.func @convert({0}) -> {1} {{\n"
                    "  %y = {2} : {3}\n"
                    "  return %y : {1}\n}",
                    llvm::join(arguments, ", "), to, op,
                    Type(FunctionType::get(&session.context, types, to)));
  std::unique_ptr<Executable> &executable = compiled[text];
  if (!executable)
    if (OwningOpRef<ModuleOp> module = session.parseText(text))
      executable =
          Executable::compile(*module->getOps<func::FuncOp>().begin(), {});
  if (!executable)
    return makeError("its kernel didn't compile");
  Expected<Call> call =
      Call::prepareInPlace(*executable, context.get(), inputs);
  if (!call)
    return call.takeError();
  if (Error error = check(context.get(), call->run()))
    return error;
  return call->getOutputsInPlace()[0];
}

Expected<HostValue>
Kernels::quantize(HostTensor source, const Scheme &scheme, Recipe recipe,
                  const std::optional<HostTensor> &importance) {
  if (source.getElement() == ElementKind::F64)
    if (Error error =
            reference::cast(source, ElementKind::F32).moveInto(source))
      return error;
  size_t rank = source.getShape().size();
  SmallVector<HostValue, 2> inputs = {HostValue::plain(source)};
  SmallVector<Type> types = {getTensorType(
      &session.context, {Shape(rank, dynamicExtent), source.getElement()})};
  if (importance) {
    TensorSpec spec = importance->getSpec();
    for (int64_t &extent : spec.shape)
      extent = extent == 1 ? 1 : dynamicExtent;
    inputs.push_back(HostValue::plain(*importance));
    types.push_back(getTensorType(&session.context, spec));
  }
  return run(inputs, types, getType(scheme, rank),
             Twine("qnt.quantize %0") + (importance ? " importance(%1)" : "") +
                 " calibration = " + stringifyEnum(recipe.calibration) +
                 " rounding = " + stringifyEnum(recipe.rounding) +
                 " scale_rounding = " + stringifyEnum(recipe.scaleRounding));
}

Expected<HostValue> Kernels::dequantize(const HostValue &source) {
  size_t rank = source.shape.size();
  return run(source, getType(*source.scheme, rank),
             getTensorType(&session.context,
                           {Shape(rank, dynamicExtent), ElementKind::F32}),
             "qnt.dequantize %0");
}
