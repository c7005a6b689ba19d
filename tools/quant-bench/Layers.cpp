//===- Layers.cpp - The linear layers that are timed ----------------------===//

#include "Layers.h"

#include "Baselines.h"
#include "Kernel/Target/CpuTarget.h"
#include "Streaming.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

ArrayRef<FormatGroup> qnt::getFormatGroups() {
  constexpr StringLiteral per32 =
      "<value = q8s, level = block<[32]>, scale = f32, store = native>";
  // The peers' activations for these types have such blocks too.
  constexpr StringLiteral per256 =
      "<value = q8s, level = block<[256]>, scale = f32, store = native>";
  static const FormatGroup groups[] = {
      {{{"ternary x int8", "<bitnet>", "<int8>"},
        {"ternary per 256 x int8",
         "<value = q2s, level = block<[256]>, scale = f16, store = packed_u32>",
         "<int8>"},
        {"base 3 x int8",
         "<value = q2s, level = tensor, scale = f32, store = packed_base3>",
         "<int8>"}},
       {"tq2_0"},
       {"iq2_bn", "iq2_bn_r4"},
       /*isTernary=*/true,
       /*suitsInt8=*/true},
      {{{"int4 x int8", "<int4>", per32}, {"int4 x bf16", "<int4>", "bf16"}},
       {"q4_0 repacked", "q4_0 AMX"},
       {"q4_0_r8"}},
      {{{"mxfp4 x int8", "<mxfp4>", per32},
        {"mxfp4 x bf16", "<mxfp4>", "bf16"}},
       {"mxfp4 repacked"},
       {"mxfp4_r8"}},
      {{{"nvfp4 x int8", "<nvfp4>", per32},
        {"nvfp4 x bf16", "<nvfp4>", "bf16"}},
       {"nvfp4"},
       {}},
      {{{"q5_0 x int8", "<q5_0>", per32}}, {"q5_0"}, {"q5_0", "q5_0_r4"}},
      {{{"q4_k x int8", "<q4_k>", per256}},
       {"q4_K", "q4_K repacked", "q4_K AMX"},
       {"q4_K", "q4_k_r4"}},
      {{{"q5_k x int8", "<q5_k>", per256}},
       {"q5_K", "q5_K AMX"},
       {"q5_K", "q5_k_r4"}},
      {{{"q6_k x int8", "<q6_k>", per256}},
       {"q6_K", "q6_K AMX"},
       {"q6_K", "q6_k_r4"}},
      {{{"iq4_xs x int8", "<iq4_xs>", per256}},
       {"iq4_xs", "iq4_xs AMX"},
       {"iq4_xs", "iq4_xs_r8"}},
      {{{"int8 x int8", "<int8>", "<int8>"}},
       {"q8_0", "q8_0 AMX"},
       {"q8_0_r8"},
       /*isTernary=*/false,
       /*suitsInt8=*/true},
      {{{"ternary x f32", "<bitnet>", ""},
        {"fp8 x f32", "<fp8>", ""},
        {"mxfp8 x f32", "<mxfp8>", ""},
        {"nf4 x f32", "<nf4>", ""},
        {"u4 with zeros x f32",
         "<value = u4, level = block<[128]>, scale = f16, store = packed_u32, "
         "mode = zero_point>",
         ""}},
       {"f16", "f32"},
       {"f16", "f32"}}};
  return groups;
}

HostTensor qnt::makeWeights(int64_t columns, int64_t sizeK, bool areTernary,
                            SmallVectorImpl<std::shared_ptr<char>> &keepAlive) {
  HostTensor floats =
      makeTensor({{columns, sizeK}, ElementKind::F32}, keepAlive);
  fillRandomly(floats);
  // These thresholds make the three weights about equally likely.
  for (float &value : getFloats(floats))
    value =
        (areTernary ? float((value > 0.43F) - (value < -0.43F)) : value) / 32;
  return floats;
}

void qnt::checkProduct(StringRef who, const float *y, const HostTensor &x,
                       const HostTensor &weights, double tolerance) {
  int64_t columns = weights.getShape()[0], sizeK = weights.getShape()[1];
  int64_t outputs = x.getShape()[0] * columns;
  for (int64_t index = outputs - 1; index >= 0; index -= (outputs / 1024) | 1) {
    const float *row = &getFloats(x)[index / columns * sizeK];
    const float *column = &getFloats(weights)[index % columns * sizeK];
    double sum = 0, size = 0;
    for (int64_t k : llvm::seq(sizeK)) {
      sum += double(row[k]) * column[k];
      size += std::abs(double(row[k]) * column[k]);
    }
    if (!(std::abs(y[index] - sum) <= tolerance * size))
      orExit(makeError("output {0} of {1} is {2:E}, but should be {3:E}", index,
                       who, y[index], sum));
  }
}

Contender qnt::makeMemoryReader(qnt_context *context, int threads) {
  return [=, bytes = allocateHuge(coldBytes)](int64_t call) {
    runOnThreads(context, threads, [&](int64_t task) {
      readMemory(bytes.get() +
                     (call * threads + task) * bytesReadByThread % coldBytes,
                 bytesReadByThread);
    });
  };
}

static std::string spell(ArrayRef<int64_t> shape, StringRef scheme) {
  std::string floats = llvm::formatv(
      "{0}x{1}x{2}", shape[0] == dynamicExtent ? "?" : std::to_string(shape[0]),
      shape[1], scheme == "bf16" ? "bf16" : "f32");
  return !scheme.starts_with("<")
             ? "tensor<" + floats + ">"
             : "!qnt.tensor<" + floats + ", #qnt.scheme" + scheme.str() + ">";
}

HostValue Layer::convert(StringRef op, const HostValue &source, StringRef from,
                         StringRef to, StringRef options) const {
  std::unique_ptr<Executable> executable = harness.compile(makeFunction(
      op, spell(source.shape, from), options, spell(source.shape, to)));
  qnt_context *context = harness.getContext(Harness::mostThreads);
  Call call = orExit(Call::prepare(*executable, context, source));
  orExit(check(context, call.run()));
  return orExit(call.getOutputs())[0];
}

Layer::Layer(Harness &harness, const LayerFormat &format,
             const HostTensor &floats)
    : format(format), harness(harness), dequantized(floats) {
  bool isTernary =
      format.weights == "<bitnet>" || format.weights.contains("q2s");
  weights = convert("quantize", HostValue::plain(floats), "", format.weights,
                    isTernary ? "calibration = abs_mean" : "");
  dequantized = convert("dequantize", weights, format.weights, "").parts[0];
  for (const HostTensor &part : weights.parts)
    bytes += part.getBytes().size();
}

std::shared_ptr<Executable> Layer::compile(int64_t rows, StringRef plan) const {
  constexpr const char *text = R"(
    func.func @main(%x: {0}, %w: {2} {{qnt.weight}) -> {3} {{
      {4}
      %y = qnt.matmul %{5}, %w transpose_rhs {6} : ({1}, {2}) -> {3}
      return %y : {3}
    })";
  std::string x = spell({rows, weights.shape[1]}, "");
  std::string a = spell({rows, weights.shape[1]}, format.activations);
  return harness.compile(
      llvm::formatv(text, x, a, spell(weights.shape, format.weights),
                    spell({rows, weights.shape[0]}, ""),
                    x == a ? ""
                           : "%a = qnt." +
                                 std::string(format.activations == "bf16"
                                                 ? "cast"
                                                 : "quantize") +
                                 " %x : (" + x + ") -> " + a,
                    x == a ? "x" : "a", spellPlan(plan))
          .str());
}

Contender Layer::prepare(const std::shared_ptr<Executable> &executable,
                         qnt_context *context, const HostTensor &x,
                         int64_t copies) const {
  HostValue seen = HostValue::plain(x);
  auto calls = std::make_shared<std::vector<Call>>();
  while (int64_t(calls->size()) < copies)
    calls->push_back(
        orExit(Call::prepare(*executable, context, {seen, weights})));
  orExit(check(context, calls->back().run()));
  if (bool isCast = format.activations == "bf16"; !format.activations.empty())
    seen = convert(
        isCast ? "cast" : "dequantize",
        convert(isCast ? "cast" : "quantize", seen, "", format.activations),
        format.activations, "");
  // A matrix unit may round both sides to `bf16`.
  CpuTarget cpu = orExit(CpuTarget::create(harness.cpu));
  bool mayRound = cpu.hasTiles() || (cpu.matrixKind != MatrixKind::None &&
                                     format.activations == "bf16");
  checkProduct(format.name,
               getFloats(orExit(calls->back().getOutputs())[0].parts[0]).data(),
               seen.parts[0], dequantized, mayRound ? 1e-3 : 1e-5);
  return [executable, calls](int64_t call) {
    (*calls)[call % calls->size()].run();
  };
}
