//===- FloatSuite.cpp - Matmuls of plain floats, against OpenBLAS ---------===//

#include "Layers.h"
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

namespace {

struct Case {
  StringRef element;
  bool kIsLast;
  /// 0 is one row, on weights that rotate through more than the caches hold.
  int64_t rows;
};

/// In multiply-adds a second. The peer's is NaN without OpenBLAS.
struct Speeds {
  double ours = 1, peer = 1, memory = 1;
};

} // namespace

static HostTensor compute(Harness &harness, StringRef op,
                          const HostTensor &source, StringRef from,
                          ArrayRef<int64_t> shape, StringRef to) {
  constexpr const char *text = R"(
    !a = tensor<{1}x{2}x{3}>
    !b = tensor<{4}x{5}x{6}>
    func.func @main(%a: !a) -> !b {{
      %b = qnt.{0} : (!a) -> !b
      return %b : !b
    })";
  std::unique_ptr<Executable> executable = harness.compile(
      llvm::formatv(text, op, source.getShape()[0], source.getShape()[1], from,
                    shape[0], shape[1], to)
          .str());
  qnt_context *context = harness.getContext(Harness::mostThreads);
  Call call =
      orExit(Call::prepare(*executable, context, HostValue::plain(source)));
  orExit(check(context, call.run()));
  return orExit(call.getOutputs())[0].parts[0];
}

static Speeds measure(Harness &harness, const Case &c, int64_t columns,
                      int64_t sizeK, StringRef plan) {
  constexpr const char *text = R"(
    !x = tensor<{0}x{1}x{5}>
    !w = tensor<{2}x{3}x{5}>
    !y = tensor<{0}x{4}xf32>
    func.func @main(%x: !x, %w: !w) -> !y {{
      %y = qnt.matmul %x, %w {6} {7} : (!x, !w) -> !y
      return %y : !y
    })";
  SmallVector<std::shared_ptr<char>> memory;
  auto cast = [&](const HostTensor &tensor, StringRef from, StringRef to) {
    return compute(harness, "cast %a", tensor, from, tensor.getShape(), to);
  };
  auto draw = [&](int64_t lines) {
    HostTensor floats = makeWeights(lines, sizeK, /*areTernary=*/false, memory);
    return cast(cast(floats, "f32", c.element), c.element, "f32");
  };
  auto copy = [&](const HostTensor &tensor) {
    HostValues copies;
    do
      copies.push_back(copyValue(HostValue::plain(tensor), memory));
    while (!c.rows && copies.size() * tensor.getBytes().size() < coldBytes);
    return copies;
  };
  int64_t rows = std::max<int64_t>(c.rows, 1);
  HostTensor x = draw(rows), lines = draw(columns);
  HostTensor weights = c.kIsLast
                           ? lines
                           : compute(harness, "permute %a axes = [1, 0]", lines,
                                     "f32", {sizeK, columns}, "f32");

  qnt_context *context = harness.getContext(Harness::mostThreads);
  std::unique_ptr<Executable> executable = harness.compile(
      llvm::formatv(text, rows, sizeK, weights.getShape()[0],
                    weights.getShape()[1], columns, c.element,
                    c.kIsLast ? "transpose_rhs" : "", spellPlan(plan))
          .str());
  HostValue left = HostValue::plain(cast(x, "f32", c.element));
  HostTensor right = cast(weights, "f32", c.element);
  std::vector<Call> calls;
  for (const HostValue &own : copy(right))
    calls.push_back(
        orExit(Call::prepareInPlace(*executable, context, {left, own})));
  orExit(check(context, calls[0].run()));
  checkProduct("qnt",
               getFloats(calls[0].getOutputsInPlace()[0].parts[0]).data(), x,
               lines, 1e-5);

  SmallVector<Contender> contenders = {
      [&](int64_t call) { calls[call % calls.size()].run(); },
      makeMemoryReader(context, Harness::mostThreads)};
  std::vector<float> y(rows * columns);
  if (harness.openBlas) {
    contenders.push_back([&, copies = copy(weights)](int64_t call) {
      harness.openBlas(x, copies[call % copies.size()].parts[0], c.kIsLast,
                       y.data());
    });
    contenders.back()(0);
    checkProduct("OpenBLAS", y.data(), x, lines, 1e-5);
  }
  SmallVector<double> seconds = harness.race(contenders);
  auto products = double(rows * weights.size());
  double bytesPerSecond = Harness::mostThreads * bytesReadByThread / seconds[1];
  return {products / seconds[0], harness.openBlas ? products / seconds[2] : NAN,
          bytesPerSecond / double(right.getBytes().size()) * products};
}

void qnt::runFloatSuite(Harness &harness, const MatmulOptions &options) {
  llvm::outs()
      << "\nMatmul of plain floats that are no weights, in GMAC/s on two "
         "threads.\nThe "
         "peer is OpenBLAS in f32. Figures are the shapes' geometric mean.\n\n"
         "| Format | Case | qnt | peer | ratio | of DRAM "
         "|\n|---|---|---|---|---|---|\n";
  SmallVector<int64_t> counts =
      options.rows.empty() ? SmallVector<int64_t>{0, 8, 128} : options.rows;
  for (StringRef element : {"f32", "f16", "bf16"}) {
    for (bool kIsLast : {true, false}) {
      std::string name =
          "plain " + element.str() + (kIsLast ? " [N, K]" : " [K, N]");
      if (!StringRef(name).contains(options.filter))
        continue;
      for (int64_t rows : counts) {
        Speeds mean;
        for (auto [columns, sizeK] : options.shapes) {
          Speeds speeds = measure(harness, {element, kIsLast, rows}, columns,
                                  sizeK, options.plan);
          for (auto field : {&Speeds::ours, &Speeds::peer, &Speeds::memory})
            mean.*field *=
                std::pow(speeds.*field, 1.0 / double(options.shapes.size()));
        }
        llvm::outs() << llvm::formatv(
            "| {0,-17} | {1,-8} | {2,5:F1} | {3,5:F1} | {4:F2} | {5} |\n", name,
            rows ? "M=" + std::to_string(rows) : "M=1 cold", mean.ours / 1e9,
            mean.peer / 1e9, mean.ours / mean.peer,
            rows ? "" : llvm::formatv("{0:P0}", mean.ours / mean.memory).str());
        llvm::outs().flush();
      }
    }
  }
}
