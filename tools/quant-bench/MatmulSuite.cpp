//===- MatmulSuite.cpp - Ternary matmul against its peers and limits ------===//

#include "Baselines.h"
#include "Harness.h"
#include "qnt/Runtime/Internal.h"
#include "qnt/Target/CpuTarget.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

static constexpr float weightScale = 0.03125;

namespace {

struct Case {
  StringLiteral name;
  int64_t rows;
  int threads;
  bool isCold, quantizes;
};

constexpr Case cases[] = {{"int8, M=1 hot, 1 thread", 1, 1, false, true},
                          {"int8, M=1 hot", 1, 2, false, true},
                          {"int8, M=1 cold", 1, 2, true, true},
                          {"int8, M=8", 8, 2, false, true},
                          {"int8, M=128", 128, 2, false, true},
                          {"f32, M=1 hot, 1 thread", 1, 1, false, false},
                          {"f32, M=1 cold, 1 thread", 1, 1, true, false},
                          {"f32, M=8", 8, 2, false, false},
                          {"f32, M=128", 128, 2, false, false}};

/// Random ternary weights, in each form that a contender takes.
struct Layer {
  Layer(int64_t columns, int64_t depth);

  int64_t columns, depth;
  SmallVector<std::shared_ptr<char>> memory;
  HostTensor floats;
  HostValue packed;
  /// K x N, for the scalar loop.
  std::vector<int8_t> bytes;
};

/// In multiply-adds a second. Zero where there is no such contender.
struct Speeds {
  double ours = 0, peer = 0, limit = 0;
};

} // namespace

Layer::Layer(int64_t columns, int64_t depth)
    : columns(columns), depth(depth),
      floats(makeTensor({{columns, depth}, ElementKind::F32}, memory)),
      bytes(columns * depth) {
  fillRandomly(floats);
  for (auto [index, value] : llvm::enumerate(getFloats(floats))) {
    // These thresholds make the three weights about equally likely.
    int weight = (value > 0.43F) - (value < -0.43F);
    bytes[index % depth * columns + index / depth] = int8_t(weight);
    value = float(weight) * weightScale;
  }
  packed = orExit(reference::quantize(floats, *lookupPreset("bitnet"), {}));
}

static std::string makeProgram(const Case &c, const Layer &layer,
                               StringRef kernel) {
  constexpr const char *text = R"(
    !x = tensor<{0}x{2}xf32>
    !a = !qnt.tensor<{0}x{2}xf32, #qnt.scheme<int8>>
    !w = !qnt.tensor<{1}x{2}xf32, #qnt.scheme<bitnet>>
    !y = tensor<{0}x{1}xf32>
    func.func @main(%x: !x, %w: !w {{qnt.weight}) -> !y {{
      %a = qnt.quantize %x : (!x) -> !a
      %y = qnt.ternary_matmul %{3}, %w transpose_rhs {4} : (!{3}, !w) -> !y
      return %y : !y
    })";
  return llvm::formatv(
      text, c.rows, layer.columns, layer.depth, c.quantizes ? "a" : "x",
      kernel.empty() ? "" : "{qnt.kernel = " + kernel.str() + "}");
}

/// Compares a spread of outputs with sums in f64. `tolerance` is a share of the
/// sum of the terms' magnitudes.
static void checkProduct(StringRef who, const float *y, const HostTensor &x,
                         const Layer &layer, double tolerance) {
  int64_t outputs = x.getShape()[0] * layer.columns;
  for (int64_t index = outputs - 1; index >= 0; index -= (outputs / 4096) | 1) {
    const float *row = &getFloats(x)[index / layer.columns * layer.depth];
    const float *column =
        &getFloats(layer.floats)[index % layer.columns * layer.depth];
    double sum = 0, size = 0;
    for (int64_t k : llvm::seq(layer.depth)) {
      sum += double(row[k]) * column[k];
      size += std::abs(double(row[k]) * column[k]);
    }
    if (!(std::abs(y[index] - sum) <= tolerance * size))
      orExit(makeError("output {0} of {1} is {2:E}, but should be {3:E}", index,
                       who, y[index], sum));
  }
}

static void runOnThreads(qnt_context *context, int threads,
                         function_ref<void(int64_t)> body) {
  qnt_rt_parallel(
      context,
      [](void *closure, int64_t task) {
        (*static_cast<function_ref<void(int64_t)> *>(closure))(task);
      },
      &body, threads);
}

/// What bounds a case: memory if it is cold, else the multipliers. `products`
/// gets how many multiply-adds one call stands for.
static Contender makeLimit(Harness &harness, const Case &c, double &products) {
  qnt_context *context = harness.getContext(c.threads);
  if (c.isCold) {
    constexpr size_t share = coldBytes / 16;
    products = double(c.threads * share * 8) / PanelLayout::codeBits;
    return [=, memory = allocateHuge(coldBytes)](int64_t call) {
      runOnThreads(context, c.threads, [&](int64_t task) {
        readMemory(memory.get() + (call * c.threads + task) * share % coldBytes,
                   share);
      });
    };
  }
  auto multiply = [c, cpu = orExit(CpuTarget::create(harness.cpu))] {
    return c.quantizes ? multiplyBytes(cpu.lanes, cpu.dotsIntoWords)
                       : multiplyFloats(cpu.lanes);
  };
  products = double(multiply() * c.threads);
  return [=](int64_t) {
    runOnThreads(context, c.threads, [&](int64_t) { multiply(); });
  };
}

static Contender makePeer(Harness &harness, const Case &c, const Layer &layer,
                          const HostTensor &x, int64_t copies) {
  if (c.quantizes && harness.ggml && layer.depth % 256 == 0) {
    Ggml::Product product = harness.ggml->prepareMatmul(
        "tq2_0", getFloats(x), getFloats(layer.floats), layer.depth, copies,
        c.threads);
    product.run(0);
    // It rounds activations its own way.
    checkProduct("ggml", product.result, x, layer,
                 0.1 / std::sqrt(layer.depth));
    return product.run;
  }
  if (c.quantizes || c.rows != 1)
    return nullptr;
  auto y = std::make_shared<std::vector<float>>(layer.columns);
  Contender loop = [&x, &layer, y](int64_t) {
    multiplyScalar(getFloats(x).data(), layer.bytes.data(), weightScale,
                   layer.depth, layer.columns, y->data());
  };
  loop(0);
  checkProduct("the scalar loop", y->data(), x, layer, 1e-5);
  return loop;
}

static Speeds measure(Harness &harness, const Case &c, const Layer &layer,
                      StringRef kernel) {
  SmallVector<std::shared_ptr<char>> memory;
  HostTensor x = makeTensor({{c.rows, layer.depth}, ElementKind::F32}, memory);
  fillRandomly(x);
  int64_t copies =
      c.isCold
          ? llvm::divideCeil(coldBytes, layer.packed.parts[0].getBytes().size())
          : 1;
  std::unique_ptr<Executable> executable =
      harness.compile(makeProgram(c, layer, kernel));
  qnt_context *context = harness.getContext(c.threads);
  std::vector<Call> calls;
  while (int64_t(calls.size()) < copies)
    calls.push_back(orExit(Call::prepare(*executable, context,
                                         {HostValue::plain(x), layer.packed})));

  double limitProducts = 0;
  SmallVector<Contender> contenders = {
      [&](int64_t call) { calls[call % copies].run(); },
      makeLimit(harness, c, limitProducts)};
  if (Contender peer = makePeer(harness, c, layer, x, copies))
    contenders.push_back(peer);
  orExit(check(context, calls[0].run()));
  SmallVector<double> seconds = harness.race(contenders);

  HostTensor seen = x;
  if (c.quantizes)
    seen = orExit(reference::dequantize(
        orExit(reference::quantize(x, *lookupPreset("int8"), {})),
        ElementKind::F32));
  checkProduct("qnt",
               getFloats(orExit(calls[0].getOutputs())[0].parts[0]).data(),
               seen, layer, 1e-5);
  auto products = double(c.rows * layer.columns * layer.depth);
  return {products / seconds[0], seconds.size() > 2 ? products / seconds[2] : 0,
          limitProducts / seconds[1]};
}

static void printRow(const Case &c, StringRef shape, Speeds speeds) {
  auto cell = [](const char *format, double value) {
    return std::isnormal(value) ? llvm::formatv(format, value).str() : "";
  };
  llvm::outs() << llvm::formatv(
      "| {0,-23} | {1,-10} | {2,6:F1} | {3,-6} | {4,6} | {5,7} | {6,6} | {7,5} "
      "|\n",
      c.name, shape, speeds.ours / 1e9,
      speeds.peer == 0 ? ""
      : c.quantizes    ? "TQ2_0"
                       : "scalar",
      cell("{0:F2}", speeds.peer / 1e9),
      cell("{0:F2}x", speeds.ours / speeds.peer),
      cell("{0:F0}", speeds.limit / 1e9),
      cell("{0:P0}", speeds.ours / speeds.limit));
  llvm::outs().flush();
}

void qnt::runMatmulSuite(Harness &harness, const MatmulOptions &options) {
  std::vector<Layer> layers;
  layers.reserve(options.shapes.size());
  for (auto [columns, depth] : options.shapes)
    layers.emplace_back(columns, depth);
  llvm::outs() << "\nTernary matmul, f32 in and out, in GMAC/s. Two threads "
                  "unless stated.\nThe limit is DRAM for cold cases, and else "
                  "the peak of multiplying int8 or f32.\n\n"
                  "| Case                    | N x K      |    qnt | Peer   |  "
                  " peer |   ratio |  limit | share |\n"
                  "|---|---|---|---|---|---|---|---|\n";
  for (const Case &c : cases) {
    if (!c.name.contains(options.filter))
      continue;
    Speeds mean{1, 1, 1};
    double share = 1.0 / double(layers.size());
    for (const Layer &layer : layers) {
      Speeds speeds = measure(harness, c, layer, options.kernel);
      printRow(c, llvm::formatv("{0}x{1}", layer.columns, layer.depth).str(),
               speeds);
      mean = {mean.ours * std::pow(speeds.ours, share),
              mean.peer * std::pow(speeds.peer, share),
              mean.limit * std::pow(speeds.limit, share)};
    }
    if (layers.size() > 1)
      printRow(c, "geomean", mean);
  }
}
