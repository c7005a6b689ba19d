//===- Streaming.cpp - Ops that are bound by memory, and a copy -----------===//

#include "Streaming.h"

#include "qnt/Dialect/IR/Types.h"
#include "qnt/Driver/Interpreter.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qnt;

static void checkOutputs(Harness &harness, StringRef text,
                         ArrayRef<HostValue> inputs,
                         ArrayRef<HostValue> outputs) {
  OwningOpRef<ModuleOp> module = harness.session.parseText(text);
  FailureOr<HostValues> expected =
      interpret(module->lookupSymbol<func::FuncOp>("main"), inputs);
  if (failed(expected))
    std::exit(1);
  for (auto [value, wanted] : llvm::zip_equal(outputs, *expected))
    for (auto [part, wantedPart] : llvm::zip_equal(value.parts, wanted.parts))
      if (!part.getBytes().equals(wantedPart.getBytes()))
        orExit(makeError("this differs from the interpreter: {0}", text));
}

StreamingOp::StreamingOp(Harness &harness, StringRef text,
                         ArrayRef<HostValue> inputs, int threads)
    : harness(harness), executable(harness.compile(text)) {
  qnt_context *context = harness.getContext(threads);
  call =
      orExit(Call::prepare(*executable, context, inputs, [&](TensorSpec spec) {
        return Expected<HostTensor>(makeTensor(std::move(spec), memory));
      }));
  orExit(check(context, call->run()));
  outputs = orExit(call->getOutputs());
  if (harness.checksEveryBit)
    checkOutputs(harness, text, inputs, outputs);
  for (const HostValue &value : llvm::concat<const HostValue>(inputs, outputs))
    for (const HostTensor &part : value.parts)
      bytes += part.getBytes().size();
}

SmallVector<double> StreamingOp::raceWithCopy() const {
  size_t half = bytes / 2;
  std::shared_ptr<char> from = allocateHuge(half), to = allocateHuge(half);
  return harness.race({getContender(), [&](int64_t) {
                         std::memcpy(to.get(), from.get(), half);
                       }});
}

std::string qnt::spellType(Harness &harness, ArrayRef<int64_t> shape,
                           const std::optional<Scheme> &scheme) {
  Type f32 = Float32Type::get(&harness.session.context);
  return llvm::formatv(
      "{0}", scheme ? Type(QuantizedTensorType::get(shape, f32, *scheme))
                    : Type(RankedTensorType::get(shape, f32)));
}

HostValue
qnt::makeQuantized(Harness &harness, const Shape &shape, const Scheme &scheme,
                   SmallVectorImpl<std::shared_ptr<char>> &keepAlive) {
  SmallVector<std::shared_ptr<char>> memory;
  HostTensor floats = makeTensor({shape, ElementKind::F32}, memory);
  fillRandomly(floats);
  llvm::SaveAndRestore unchecked(harness.checksEveryBit, false);
  std::string options =
      ("calibration = " + stringifyEnum(getDefaultRecipe(scheme).calibration))
          .str();
  StreamingOp op(harness,
                 makeFunction("quantize", spellType(harness, shape), options,
                              spellType(harness, shape, scheme)),
                 HostValue::plain(floats));
  return copyValue(op.outputs.front(), keepAlive);
}

std::string qnt::makeFunction(StringRef op, ArrayRef<std::string> operandTypes,
                              StringRef text, StringRef resultType) {
  SmallVector<std::string> names, arguments;
  for (auto [index, type] : llvm::enumerate(operandTypes)) {
    names.push_back("%a" + std::to_string(index));
    arguments.push_back(names.back() + ": " + type);
  }
  return llvm::formatv("func.func @main({0}) -> {1} {{\n"
                       "  %r = qnt.{2} {3} {4} : ({5}) -> {1}\n"
                       "  return %r : {1}\n}",
                       llvm::join(arguments, ", "), resultType, op,
                       llvm::join(names, ", "), text,
                       llvm::join(operandTypes, ", "));
}

void qnt::printCopyHeading(StringRef title) {
  llvm::outs()
      << "\n"
      << title << ", on one thread, in GB/s read and written.\n\n"
      << "| Case                           |    qnt | memcpy | share |\n"
         "|---|---|---|---|\n";
}

void qnt::printCopyRow(StringRef name, const StreamingOp &op) {
  SmallVector<double> seconds = op.raceWithCopy();
  double gigabytes = double(op.bytes) / 1e9;
  llvm::outs() << llvm::formatv(
      "| {0,-30} | {1,6:F1} | {2,6:F1} | {3,5:P0} |\n", name,
      gigabytes / seconds[0], gigabytes / seconds[1], seconds[1] / seconds[0]);
  llvm::outs().flush();
}
