//===- Kernels.cpp - Quantizing and dequantizing whole tensors ------------===//

#include "Kernels.h"

#include "Reference/Ops.h"
#include "qnt/Dialect/IR/Types.h"

using namespace mlir;
using namespace mlir::qnt;

Type Kernels::getType(const Scheme &scheme, size_t rank) {
  session.context.getOrLoadDialect<QntDialect>();
  return QuantizedTensorType::get(Shape(rank, dynamicExtent),
                                  Float32Type::get(&session.context), scheme);
}

Expected<HostValue> Kernels::run(const HostValue &input, Type from, Type to,
                                 const Twine &op) {
  std::string text = llvm::formatv("func.func @convert(%x: {0}) -> {1} {{\n"
                                   "  %y = {2} : ({0}) -> {1}\n"
                                   "  return %y : {1}\n}",
                                   from, to, op);
  std::unique_ptr<Executable> &executable = compiled[text];
  if (!executable)
    if (OwningOpRef<ModuleOp> module = session.parseText(text))
      executable =
          Executable::compile(*module->getOps<func::FuncOp>().begin(), {});
  if (!executable)
    return makeError("its kernel didn't compile");
  Expected<Call> call = Call::prepareInPlace(*executable, context.get(), input);
  if (!call)
    return call.takeError();
  if (Error error = check(context.get(), call->run()))
    return error;
  return call->getOutputsInPlace()[0];
}

Expected<HostValue> Kernels::quantize(HostTensor source, const Scheme &scheme,
                                      Recipe recipe) {
  if (source.getElement() == ElementKind::F64)
    if (Error error =
            reference::cast(source, ElementKind::F32).moveInto(source))
      return error;
  size_t rank = source.getShape().size();
  return run(
      HostValue::plain(source),
      getTensorType(&session.context,
                    {Shape(rank, dynamicExtent), source.getElement()}),
      getType(scheme, rank),
      "qnt.quantize %x calibration = " + stringifyEnum(recipe.calibration) +
          " rounding = " + stringifyEnum(recipe.rounding) +
          " scale_rounding = " + stringifyEnum(recipe.scaleRounding));
}

Expected<HostValue> Kernels::dequantize(const HostValue &source) {
  size_t rank = source.shape.size();
  return run(source, getType(*source.scheme, rank),
             getTensorType(&session.context,
                           {Shape(rank, dynamicExtent), ElementKind::F32}),
             "qnt.dequantize %x");
}
