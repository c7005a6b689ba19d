//===- PresetSuite.cpp - Decoding with each preset, against OpenBLAS ------===//

#include "Streaming.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

/// Checks `y` on a spread of the weights' rows.
static void checkProduct(StringRef who, ArrayRef<float> y, ArrayRef<float> x,
                         ArrayRef<float> weights) {
  for (size_t row = 0; row < y.size(); row += 7) {
    double sum = 0, size = 0;
    for (auto [value, weight] :
         llvm::zip(x, weights.drop_front(row * x.size()))) {
      sum += double(value) * weight;
      size += std::abs(double(value) * weight);
    }
    if (!(std::abs(y[row] - sum) <= 1e-5 * size))
      orExit(makeError("output {0} of {1} is {2:E}, but should be {3:E}", row,
                       who, y[row], sum));
  }
}

/// Multiply-adds a second: ours, and then any of OpenBLAS.
static SmallVector<double> measure(Harness &harness, const Preset &preset,
                                   int64_t columns, int64_t depth) {
  SmallVector<std::shared_ptr<char>> memory;
  HostTensor x = makeTensor({{1, depth}, ElementKind::F32}, memory);
  fillRandomly(x);
  HostValue weights =
      makeQuantized(harness, {columns, depth}, preset.scheme, memory);
  HostTensor dense = orExit(reference::dequantize(weights, ElementKind::F32));
  constexpr const char *text = R"(
    func.func @main(%x: {0}, %w: {1} {{qnt.weight}) -> {2} {{
      %y = qnt.matmul %x, %w transpose_rhs : ({0}, {1}) -> {2}
      return %y : {2}
    })";
  std::unique_ptr<Executable> executable = harness.compile(
      llvm::formatv(text, spellType(harness, x.getShape()),
                    spellType(harness, weights.shape, preset.scheme),
                    spellType(harness, {1, columns}))
          .str());
  qnt_context *context = harness.getContext(Harness::mostThreads);
  std::vector<Call> calls;
  for (size_t bytes = 0; bytes < coldBytes;
       bytes += weights.parts[0].getBytes().size())
    calls.push_back(orExit(
        Call::prepare(*executable, context, {HostValue::plain(x), weights})));
  orExit(check(context, calls[0].run()));
  checkProduct("qnt", getFloats(orExit(calls[0].getOutputs())[0].parts[0]),
               getFloats(x), getFloats(dense));
  SmallVector<Contender> contenders = {
      [&](int64_t call) { calls[call % calls.size()].run(); }};

  std::vector<float> y(columns);
  HostValues copies;
  if (harness.openBlas) {
    while (copies.size() * dense.getBytes().size() < coldBytes)
      copies.push_back(copyValue(HostValue::plain(dense), memory));
    contenders.push_back([&](int64_t call) {
      harness.openBlas(getFloats(copies[call % copies.size()].parts[0]).data(),
                       getFloats(x).data(), y.data(), int(columns), int(depth));
    });
    contenders.back()(0);
    checkProduct("OpenBLAS", y, getFloats(x), getFloats(dense));
  }
  return llvm::map_to_vector(harness.race(contenders), [&](double seconds) {
    return double(columns * depth) / seconds;
  });
}

void qnt::runPresetSuite(Harness &harness, const MatmulOptions &options) {
  llvm::outs()
      << "\nMatmul of f32 by each preset, M=1 cold on two threads, in "
         "GMAC/s.\nThe peer is OpenBLAS on f32 weights. Figures are the "
         "shapes' geometric mean.\n\n"
         "| Preset |   qnt |  peer |  ratio | least ratio |\n"
         "|---|---|---|---|---|\n";
  for (const Preset &preset : getPresets()) {
    if (!preset.name.contains(options.filter))
      continue;
    double ours = 1, peer = 1, least = INFINITY;
    double share = 1.0 / double(options.shapes.size());
    for (auto [columns, depth] : options.shapes) {
      SmallVector<double> speeds = measure(harness, preset, columns, depth);
      ours *= std::pow(speeds.front(), share);
      peer *= std::pow(speeds.back(), share);
      least = std::min(least, speeds.front() / speeds.back());
    }
    llvm::outs() << llvm::formatv("| {0,-6} | {1,5:F1} |", preset.name,
                                  ours / 1e9);
    if (harness.openBlas)
      llvm::outs() << llvm::formatv(" {0,5:F1} | {1,5:F2}x | {2,10:F2}x |",
                                    peer / 1e9, ours / peer, least);
    llvm::outs() << "\n";
    llvm::outs().flush();
  }
}
