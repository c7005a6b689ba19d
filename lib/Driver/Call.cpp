//===- Call.cpp - Host values into an executable's arguments --------------===//

#include "qnt/Dialect/IR/Types.h"
#include "qnt/Driver/Executable.h"

using namespace mlir;
using namespace mlir::qnt;

Error qnt::check(qnt_context *context, qnt_status status) {
  return status == QNT_OK
             ? Error::success()
             : llvm::createStringError(std::string(qnt_context_error(context)));
}

Expected<RuntimeHandle<qnt_context>> qnt::createContext(int threads) {
  RuntimeHandle<qnt_context> context(qnt_context_create(), qnt_context_destroy);
  if (!context)
    return makeError("out of memory");
  if (Error error =
          check(context.get(), qnt_context_set_threads(context.get(), threads)))
    return error;
  return context;
}

Call::Call(const Executable &executable, qnt_context *context,
           ArrayRef<HostValue> inputs)
    : executable(&executable), context(context), inputs(inputs) {}

Expected<void *> Call::getAddress(const Parameter &parameter) {
  const HostTensor &tensor =
      (parameter.isOutput ? outputs : inputs)[parameter.value]
          .parts[parameter.index];
  MutableArrayRef<char> bytes = tensor.getBytes();
  if (isInPlace || !executable->onDevice ||
      executable->signature.getType(parameter).isIntOrIndexOrFloat())
    return bytes.data();
  void *address = nullptr;
  if (Error error =
          check(context, qnt_cuda_allocate(context, bytes.size(), &address)))
    return error;
  deviceMemory.emplace_back(address, qnt_cuda_free);
  if (parameter.isOutput || isBuffer(executable->signature.getType(parameter)))
    downloads.emplace_back(tensor, address);
  if (Error error = check(
          context, qnt_cuda_copy(context, address, bytes.data(), bytes.size())))
    return error;
  return address;
}

Expected<SmallVector<uint64_t>> Call::bind(const GeneratedFunction &callee,
                                           int64_t *answer) {
  SmallVector<uint64_t> slots = {reinterpret_cast<uint64_t>(context)};
  for (const Parameter &parameter : callee.parameters) {
    const HostValues &values = parameter.isOutput ? outputs : inputs;
    switch (parameter.kind) {
    case Parameter::Kind::Scalar:
      slots.push_back(values[parameter.value].parts[0].getBits(0));
      break;
    case Parameter::Kind::Extent:
      slots.push_back(values[parameter.value].shape[parameter.index]);
      break;
    case Parameter::Kind::Layout:
      slots.push_back(values[parameter.value].layout[parameter.index]);
      break;
    case Parameter::Kind::Prepacked:
      slots.push_back(reinterpret_cast<uint64_t>(weights));
      break;
    case Parameter::Kind::Answer:
      slots.push_back(reinterpret_cast<uint64_t>(answer));
      break;
    case Parameter::Kind::Buffer: {
      Expected<void *> address = getAddress(parameter);
      if (!address)
        return address.takeError();
      slots.push_back(reinterpret_cast<uint64_t>(*address));
    }
    }
  }
  return slots;
}

Error Call::invoke(const GeneratedFunction &callee, int64_t *answer) {
  Expected<SmallVector<uint64_t>> slots = bind(callee, answer);
  if (!slots)
    return slots.takeError();
  return check(context, executable->lookup(callee.name)(slots->data()));
}

Error Call::allocateOutputs(Signature::Part part, Allocator allocate) {
  const Signature &signature = executable->signature;
  SmallVector<int64_t> extents;
  for (Type type : signature.type.getResults())
    extents.append(llvm::count(getLogicalShape(type), dynamicExtent), 0);
  if (!extents.empty())
    if (Error error =
            invoke(signature.get(part, GeneratedFunction::Kind::Extents),
                   extents.data()))
      return error;

  const int64_t *next = extents.begin();
  for (Type type : signature.type.getResults()) {
    HostValue &output = outputs.emplace_back();
    for (int64_t extent : getLogicalShape(type))
      output.shape.push_back(extent == dynamicExtent ? *next++ : extent);
    if (auto quantized = dyn_cast<QuantizedTensorType>(type))
      output.scheme = quantized.getScheme();
    for (const StoragePart &storage : getStorageParts(type)) {
      Expected<HostTensor> tensor = allocate(storage.getSpec(output.shape));
      if (!tensor)
        return tensor.takeError();
      // An element that a kernel fails to write mustn't pass for a zero.
      if (!isInPlace)
        llvm::fill(tensor->getBytes(), 0x7B);
      output.parts.push_back(*tensor);
    }
  }
  for (auto [type, input] : llvm::zip(signature.type.getInputs(), inputs))
    if (isBuffer(type))
      outputs.push_back(input);
  return Error::success();
}

Expected<Call> Call::prepare(const Executable &executable, qnt_context *context,
                             ArrayRef<HostValue> inputs, Allocator allocate) {
  const Signature &signature = executable.signature;
  Call call(executable, context, inputs);
  Signature::Part part = Signature::Part::Whole;
  if (signature.hasWeights()) {
    call.ownWeights.reset(call.weights = qnt_prepacked_create());
    if (Error error = call.invoke(signature.get(Signature::Part::Prepack)))
      return error;
    if (Error error = check(context, qnt_check(context)))
      return error;
    call.deviceMemory.clear();
    part = Signature::Part::Prepacked;
  }
  if (Error error = call.finish(part, allocate))
    return error;
  return call;
}

Expected<Call> Call::prepareInPlace(const Executable &executable,
                                    qnt_context *context,
                                    ArrayRef<HostValue> inputs,
                                    Allocator allocate,
                                    qnt_prepacked *weights) {
  Call call(executable, context, inputs);
  call.isInPlace = true;
  call.weights = weights;
  assert(bool(weights) == executable.signature.hasWeights());
  if (Error error = call.finish(weights ? Signature::Part::Prepacked
                                        : Signature::Part::Whole,
                                allocate))
    return error;
  return call;
}

Error Call::prepackInPlace(const Executable &executable, qnt_context *context,
                           ArrayRef<HostValue> inputs, qnt_prepacked *weights) {
  Call call(executable, context, inputs);
  call.isInPlace = true;
  call.weights = weights;
  return call.invoke(executable.signature.get(Signature::Part::Prepack));
}

Error Call::finish(Signature::Part part, Allocator allocate) {
  if (Error error = allocateOutputs(part, allocate))
    return error;
  GeneratedFunction callee = executable->signature.get(part);
  function = executable->lookup(callee.name);
  return bind(callee).moveInto(arguments);
}

Expected<HostValues> Call::getOutputs() {
  if (Error error = check(context, qnt_check(context)))
    return error;
  for (auto &[tensor, address] : downloads) {
    MutableArrayRef<char> bytes = tensor.getBytes();
    if (Error error = check(context, qnt_cuda_copy(context, bytes.data(),
                                                   address, bytes.size())))
      return error;
  }
  return outputs;
}
