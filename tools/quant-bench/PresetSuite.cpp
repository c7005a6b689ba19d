//===- PresetSuite.cpp - Decoding with each preset, against OpenBLAS ------===//

#include "Baselines.h"
#include "Layers.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

/// Multiply-adds a second: ours, and then any of OpenBLAS.
static SmallVector<double> measure(Harness &harness, const Preset &preset,
                                   int64_t columns, int64_t sizeK) {
  SmallVector<std::shared_ptr<char>> memory;
  HostTensor x = makeWeights(1, sizeK, /*areTernary=*/false, memory);
  HostTensor dense = makeWeights(columns, sizeK, /*areTernary=*/false, memory);
  std::string scheme = ("<" + preset.name + ">").str();
  Layer layer(harness, {preset.name, scheme, ""}, dense);
  SmallVector<Contender> contenders = {layer.prepare(
      layer.compile(1, ""), harness.getContext(Harness::mostThreads), x,
      int64_t(llvm::divideCeil(coldBytes, layer.bytes)))};

  std::vector<float> y(columns);
  HostValues copies;
  if (harness.openBlas) {
    while (copies.size() * dense.getBytes().size() < coldBytes)
      copies.push_back(copyValue(HostValue::plain(dense), memory));
    contenders.push_back([&](int64_t call) {
      harness.openBlas(x, copies[call % copies.size()].parts[0],
                       /*kIsLast=*/true, y.data());
    });
    contenders.back()(0);
    checkProduct("OpenBLAS", y.data(), x, dense, 1e-5);
  }
  return llvm::map_to_vector(harness.race(contenders), [&](double seconds) {
    return double(columns * sizeK) / seconds;
  });
}

/// Ternary weights on one thread, against a loop that adds and subtracts.
static void raceScalarLoop(Harness &harness, int64_t columns, int64_t sizeK) {
  SmallVector<std::shared_ptr<char>> memory;
  HostTensor x = makeWeights(1, sizeK, /*areTernary=*/false, memory);
  HostTensor dense = makeWeights(columns, sizeK, /*areTernary=*/true, memory);
  std::vector<int8_t> bytes(dense.size());
  for (auto [index, value] : llvm::enumerate(getFloats(dense)))
    bytes[index % sizeK * columns + index / sizeK] =
        int8_t((value > 0) - (value < 0));
  float scale = *llvm::max_element(getFloats(dense));
  std::vector<float> y(columns);
  Contender loop = [&](int64_t) {
    multiplyScalar(getFloats(x).data(), bytes.data(), scale, sizeK, columns,
                   y.data());
  };
  loop(0);
  checkProduct("the scalar loop", y.data(), x, dense, 1e-5);
  Layer layer(harness, {"bitnet", "<bitnet>", ""}, dense);
  SmallVector<double> seconds = harness.race(
      {layer.prepare(layer.compile(1, ""), harness.getContext(1), x), loop});
  llvm::outs() << llvm::formatv(
      "\nOn one thread and hot {0}x{1} weights, bitnet is {2:F0}x the scalar "
      "loop, which reaches {3:F2} GMAC/s.\n",
      columns, sizeK, seconds[1] / seconds[0],
      double(dense.size()) / seconds[1] / 1e9);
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
    for (auto [columns, sizeK] : options.shapes) {
      SmallVector<double> speeds = measure(harness, preset, columns, sizeK);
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
  if (StringRef("bitnet").contains(options.filter))
    raceScalarLoop(harness, options.shapes[0].first, options.shapes[0].second);
}
