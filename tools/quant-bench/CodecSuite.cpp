//===- CodecSuite.cpp - Quantize, dequantize, pack, cast and fill ---------===//

#include "Baselines.h"
#include "Reference/Ops.h"
#include "Streaming.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::qnt;

/// 64 MiB of `f32`.
static constexpr int64_t rows = 4096, columns = 4096;

namespace {

class CodecSuite {
public:
  CodecSuite(Harness &harness, StringRef filter)
      : harness(harness), filter(filter),
        floats(makeTensor({{rows, columns}, ElementKind::F32}, memory)),
        value(makeTensor({{}, ElementKind::F32}, memory)) {
    fillRandomly(floats);
    getFloats(value)[0] = 0.3F;
  }

  void timeQuantize(const Preset &preset);
  void timeOtherOps(const Preset &preset);
  void timePlainOps(const ElementInfo &info);

private:
  static std::string plain(StringRef element) {
    return llvm::formatv("tensor<{0}x{1}x{2}>", rows, columns, element);
  }
  std::string quantized(const Scheme &scheme) {
    return spellType(harness, {rows, columns}, scheme);
  }
  /// Times an op of one operand, if its name passes the filter.
  void time(const Twine &name, StringRef op, const std::string &from,
            StringRef to, function_ref<HostValue()> getInput);

  Harness &harness;
  StringRef filter;
  SmallVector<std::shared_ptr<char>> memory;
  HostTensor floats, value;
  /// Of the op that is being timed.
  SmallVector<std::shared_ptr<char>> inputs;
};

} // namespace

void CodecSuite::timeQuantize(const Preset &preset) {
  if (!StringRef("quantize " + preset.name.str()).contains(filter))
    return;
  Recipe recipe = getDefaultRecipe(preset.scheme);
  std::string options = llvm::formatv("calibration = {0} scale_rounding = {1}",
                                      stringifyEnum(recipe.calibration),
                                      stringifyEnum(recipe.scaleRounding));
  StreamingOp op(
      harness,
      makeFunction("quantize", plain("f32"), options, quantized(preset.scheme)),
      HostValue::plain(floats));
  ArrayRef<char> source = floats.getBytes();
  SmallVector<Contender> contenders = {
      op.getContender(),
      [&](int64_t) { readMemory(source.data(), source.size()); }};
  StringRef peer = llvm::StringSwitch<StringRef>(preset.name)
                       .Case("bitnet", "tq2_0")
                       .Case("int8", "q8_0")
                       .Case("int4", "q4_0")
                       .Cases({"mxfp4", "nvfp4"}, preset.name)
                       .Default("");
  std::shared_ptr<char> result;
  if (harness.ggml && !peer.empty()) {
    result = allocateHuge(harness.ggml->getBytes(peer, rows, columns));
    contenders.push_back([&](int64_t) {
      const float *values = getFloats(floats).data();
      if (peer == "q8_0")
        return harness.ggml->quantizeRows(peer, values, result.get(),
                                          floats.size());
      harness.ggml->quantize(peer, values, result.get(), rows, columns);
    });
  }
  SmallVector<double> seconds = harness.race(contenders);
  double gigabytes = double(source.size()) / 1e9;
  llvm::outs() << llvm::formatv(
      "| {0,-6} | {1,5:F1} | {2,5:F1} | {3,5:P0} |", preset.name,
      gigabytes / seconds[0], gigabytes / seconds[1], seconds[1] / seconds[0]);
  if (result)
    llvm::outs() << llvm::formatv(" {0,-5} | {1,5:F2} | {2,6:F2}x |", peer,
                                  gigabytes / seconds[2],
                                  seconds[2] / seconds[0]);
  llvm::outs() << "\n";
  llvm::outs().flush();
}

void CodecSuite::time(const Twine &name, StringRef op, const std::string &from,
                      StringRef to, function_ref<HostValue()> getInput) {
  std::string label = (op + " " + name).str();
  if (StringRef(label).contains(filter))
    printCopyRow(label, StreamingOp(harness, makeFunction(op, from, "", to),
                                    getInput()));
  inputs.clear();
}

void CodecSuite::timeOtherOps(const Preset &preset) {
  Scheme other = preset.scheme;
  if (other.isPacked())
    other.store = StoreKind::Widened;
  std::string type = quantized(preset.scheme), widened = quantized(other);
  auto quantizeInto = [&](const Scheme &scheme) {
    return
        [&] { return makeQuantized(harness, {rows, columns}, scheme, inputs); };
  };
  time(preset.name, "dequantize", type, plain("f32"),
       quantizeInto(preset.scheme));
  time(preset.name, "fill", "f32", type,
       [&] { return HostValue::plain(value); });
  if (!preset.scheme.isPacked())
    return;
  time(preset.name, "pack", widened, type, quantizeInto(other));
  time(preset.name, "unpack", type, widened, quantizeInto(preset.scheme));
}

void CodecSuite::timePlainOps(const ElementInfo &info) {
  StringRef element = info.name;
  std::string type = plain(element), wide = plain("f32");
  time(element, "fill", "f32", type, [&] { return HostValue::plain(value); });
  if (type == wide)
    return;
  time("f32 to " + element, "cast", wide, type,
       [&] { return HostValue::plain(floats); });
  time(element + " to f32", "cast", type, wide, [&] {
    return copyValue(
        HostValue::plain(orExit(reference::cast(floats, info.kind))), inputs);
  });
}

void qnt::runCodecSuite(Harness &harness, StringRef filter) {
  CodecSuite suite(harness, filter);
  llvm::outs()
      << "\nQuantizing 64 MiB of f32 on one thread, in GB/s of f32.\n\n"
         "| Preset |   qnt |  read | share | ggml  |  peer |   ratio |\n"
         "|---|---|---|---|---|---|---|\n";
  for (const Preset &preset : getPresets())
    suite.timeQuantize(preset);
  printCopyHeading("Other ops on 4096x4096 elements");
  for (const Preset &preset : getPresets())
    suite.timeOtherOps(preset);
  for (const ElementInfo &info : getElementInfos())
    if (info.format)
      suite.timePlainOps(info);
}
