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
           ArrayRef<HostValue> inputs, bool isInPlace)
    : executable(&executable), context(context), inputs(inputs),
      isInPlace(isInPlace) {}

Error Call::place(const HostValue &value, Type type, bool isWritten,
                  Frame::Operand &operand) {
  for (const HostTensor &tensor : value.parts) {
    MutableArrayRef<char> bytes = tensor.getBytes();
    void *address = bytes.data();
    if (!isInPlace && executable->onDevice && !type.isIntOrIndexOrFloat()) {
      if (Error error = check(
              context, qnt_cuda_allocate(context, bytes.size(), &address)))
        return error;
      deviceMemory.emplace_back(address, qnt_cuda_free);
      if (isWritten)
        downloads.emplace_back(tensor, address);
      if (Error error =
              check(context, qnt_cuda_copy(context, address, bytes.data(),
                                           bytes.size())))
        return error;
    }
    operand.addresses.push_back(address);
  }
  return Error::success();
}

Expected<Frame> Call::placeInputs(qnt_prepacked *weights, bool areWeights) {
  const Signature &signature = executable->signature;
  Frame frame{context, weights};
  for (auto [input, type, isWeight] :
       llvm::zip(inputs, signature.type.getInputs(), signature.isWeight)) {
    frame.inputs.push_back({input.shape, {}, input.layout});
    if (isWeight == areWeights)
      if (Error error = place(input, type,
                              isBuffer(type) ||
                                  signature.isDonated(frame.inputs.size() - 1),
                              frame.inputs.back()))
        return error;
  }
  return frame;
}

Error Call::prepack(qnt_prepacked *weights) {
  Expected<Frame> frame = placeInputs(weights, /*areWeights=*/true);
  return frame ? Invoker(*executable).prepack(*frame) : frame.takeError();
}

Error Call::finish(qnt_prepacked *weights, Allocator allocate) {
  FunctionType signature = executable->signature.type;
  Invoker invoker(*executable);
  Expected<Frame> frame = placeInputs(weights, /*areWeights=*/false);
  if (!frame)
    return frame.takeError();
  if (Error error = invoker.shapeOutputs(*frame))
    return error;
  for (auto [type, operand, donor] :
       llvm::zip_equal(signature.getResults(), frame->outputs,
                       executable->signature.donors)) {
    if (donor) {
      outputs.push_back(inputs[*donor]);
      continue;
    }
    HostValue &output = outputs.emplace_back();
    output.shape = operand.shape;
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
    if (Error error = place(output, type, /*isWritten=*/true, operand))
      return error;
  }
  for (auto [type, input] : llvm::zip(signature.getInputs(), inputs))
    if (isBuffer(type))
      outputs.push_back(input);
  invocation = invoker.bind(*frame);
  return Error::success();
}

Expected<Call> Call::prepare(const Executable &executable, qnt_context *context,
                             ArrayRef<HostValue> inputs, Allocator allocate) {
  Call call(executable, context, inputs, /*isInPlace=*/false);
  // The caller's tensors may be read-only, as those of a mapped file are.
  for (auto [index, input] : llvm::enumerate(call.inputs))
    if (executable.signature.isDonated(index))
      for (HostTensor &part : input.parts)
        if (Error error = part.clone().moveInto(part))
          return error;
  if (executable.signature.hasWeights()) {
    call.ownWeights.reset(qnt_prepacked_create());
    if (Error error = call.prepack(call.ownWeights.get()))
      return error;
    if (Error error = check(context, qnt_check(context)))
      return error;
    call.deviceMemory.clear();
  }
  if (Error error = call.finish(call.ownWeights.get(), allocate))
    return error;
  return call;
}

Expected<Call> Call::prepareInPlace(const Executable &executable,
                                    qnt_context *context,
                                    ArrayRef<HostValue> inputs,
                                    Allocator allocate) {
  assert(!executable.signature.hasWeights());
  Call call(executable, context, inputs, /*isInPlace=*/true);
  if (Error error = call.finish(/*weights=*/nullptr, allocate))
    return error;
  return call;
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
