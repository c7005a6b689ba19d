//===- Invoker.cpp - Addresses and shapes into a call's arguments ---------===//

#include "qnt/Driver/Invoker.h"

#include "qnt/Dialect/IR/Types.h"
#include "qnt/Driver/Executable.h"

using namespace mlir;
using namespace mlir::qnt;

Invoker::Invoker(const Executable &executable) {
  const Signature &signature = executable.signature;
  auto find = [&](GeneratedFunction function) {
    return Callee{executable.lookup(function.name),
                  std::move(function.parameters)};
  };
  using Part = Signature::Part;
  Part part = signature.hasWeights() ? Part::Prepacked : Part::Whole;
  compute = find(signature.get(part));
  findExtents = find(signature.get(part, GeneratedFunction::Kind::Extents));
  for (const Signature &step : executable.prepackSteps)
    prepackSteps.push_back(find(step.get(Part::Prepack)));

  for (Type type : signature.type.getInputs())
    inputBytes.push_back(getInfo(getStorageParts(type)[0].element).bytes);
  for (Type type : signature.type.getResults())
    dynamicExtents += llvm::count(
        outputShapes.emplace_back(getLogicalShape(type)), dynamicExtent);
}

Invocation Invoker::bind(const Callee &callee, const Frame &frame,
                         int64_t *answer) const {
  auto pass = [](const void *address) {
    return reinterpret_cast<uint64_t>(address);
  };
  Invocation call{callee.function, {pass(frame.context)}};
  for (const Parameter &parameter : callee.parameters) {
    const auto &operands = parameter.isOutput ? frame.outputs : frame.inputs;
    uint64_t &slot = call.arguments.emplace_back(0);
    switch (parameter.kind) {
    case Parameter::Kind::Scalar:
      std::memcpy(&slot, operands[parameter.value].addresses[0],
                  inputBytes[parameter.value]);
      break;
    case Parameter::Kind::Buffer:
      slot = pass(operands[parameter.value].addresses[parameter.index]);
      break;
    case Parameter::Kind::Extent:
      slot = operands[parameter.value].shape[parameter.index];
      break;
    case Parameter::Kind::Layout:
      slot = operands[parameter.value].layout[parameter.index];
      break;
    case Parameter::Kind::Prepacked:
      slot = pass(frame.weights);
      break;
    case Parameter::Kind::Answer:
      slot = pass(answer);
      break;
    }
  }
  return call;
}

Error Invoker::prepack(const Frame &frame) const {
  for (size_t step : llvm::seq(prepackSteps.size()))
    if (Error error = prepack(frame, step))
      return error;
  return Error::success();
}

Error Invoker::prepack(const Frame &frame, size_t step) const {
  return check(frame.context, bind(prepackSteps[step], frame)());
}

Error Invoker::shapeOutputs(Frame &frame) const {
  SmallVector<int64_t, 8> extents(dynamicExtents);
  if (dynamicExtents)
    if (Error error =
            check(frame.context, bind(findExtents, frame, extents.data())()))
      return error;
  const int64_t *next = extents.begin();
  for (const Shape &shape : outputShapes) {
    Shape &actual = frame.outputs.emplace_back().shape;
    for (int64_t extent : shape)
      actual.push_back(extent == dynamicExtent ? *next++ : extent);
  }
  return Error::success();
}
