//===- MatmulSuite.cpp - Matmul against its peers and limits --------------===//

#include "Baselines.h"
#include "Format/Panels.h"
#include "Kernel/Target/CpuTarget.h"
#include "Layers.h"
#include "llvm/ADT/MapVector.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

namespace {

struct Case {
  std::string name;
  int64_t rows;
  int threads = Harness::mostThreads;
  bool isCold = false;
};

/// In multiply-adds a second. Zero where there is no such contender.
struct Speeds {
  double ours = 0, dynamic = 0, peer = 0, limit = 0;
  std::string peerName;
};

/// One group on one shape.
class Race {
public:
  Race(Harness &harness, const MatmulOptions &options, const FormatGroup &group,
       int64_t columns, int64_t sizeK);

  /// For each layer.
  SmallVector<Speeds> run(const Case &c) const;

  std::vector<Layer> layers;

private:
  Contender makeLimit(const Case &c, double &amount) const;
  double countProducts(const Layer &layer, const Case &c, double amount) const;

  Harness &harness;
  const MatmulOptions &options;
  SmallVector<std::shared_ptr<char>> memory;
  HostTensor floats;
  SmallVector<PeerKernel, 0> peers;
  CpuTarget cpu;
};

} // namespace

Race::Race(Harness &harness, const MatmulOptions &options,
           const FormatGroup &group, int64_t columns, int64_t sizeK)
    : harness(harness), options(options),
      floats(makeWeights(columns, sizeK, group.isTernary, memory)),
      cpu(orExit(CpuTarget::create(harness.cpu))) {
  for (const LayerFormat &format : group.formats)
    if (format.name.contains(options.filter))
      layers.emplace_back(harness, format, floats);
  // Peers take only whole blocks and tiles.
  if (sizeK % 256 != 0 || columns % 16 != 0)
    return;
  for (const std::unique_ptr<Ggml> &ggml : harness.ggmls)
    for (StringRef kernel : ggml->isFork ? group.fork : group.ggml)
      if (ggml->hasKernel(kernel))
        peers.push_back(ggml->getKernel(kernel, getFloats(floats), sizeK));
  // It would narrow activations that we keep in `f32`.
  if (!options.oneDnn.empty() && !group.formats[0].activations.empty())
    peers.push_back(getOneDnnKernel(options.oneDnn, group.suitsInt8,
                                    getFloats(floats), sizeK));
  for (const std::string &path : options.bitNets)
    if (group.isTernary)
      peers.push_back(getBitNetKernel(harness, path, getFloats(floats), sizeK));
}

/// What bounds a case: memory if it is cold, else the multipliers. `amount`
/// gets the bytes or the multiply-adds of one call.
Contender Race::makeLimit(const Case &c, double &amount) const {
  qnt_context *context = harness.getContext(c.threads);
  if (c.isCold) {
    amount = double(c.threads * bytesReadByThread);
    return makeMemoryReader(context, c.threads);
  }
  auto multiply = [this] {
    StringRef activations = layers[0].format.activations;
    if (cpu.matrixKind == MatrixKind::Amx && !activations.empty())
      return multiplyTiles();
    return !activations.starts_with("<")
               ? multiplyFloats(cpu.lanes)
               : multiplyBytes(cpu.lanes, cpu.dotsIntoWords);
  };
  amount = double(multiply() * c.threads);
  return [=](int64_t) {
    runOnThreads(context, c.threads, [&](int64_t) { multiply(); });
  };
}

double Race::countProducts(const Layer &layer, const Case &c,
                           double amount) const {
  if (c.isCold)
    return amount * double(floats.size()) / double(layer.bytes);
  std::optional<WeightBytes> bytes = WeightBytes::of(*layer.weights.scheme);
  bool isBf16 = layer.format.activations == "bf16";
  if (cpu.matrixKind == MatrixKind::Amx)
    return isBf16 ? amount / 2 : amount;
  // The limit was timed for the first layer.
  if (isBf16 && layers[0].format.activations != "bf16")
    return 0;
  if (isBf16 && cpu.matrixKind == MatrixKind::Dpbf16)
    return 2 * amount;
  if (!layer.format.activations.starts_with("<") || !bytes)
    return amount;
  return amount * 8 / cpu.chooseDot(bytes->largest).operandBits;
}

SmallVector<Speeds> Race::run(const Case &c) const {
  SmallVector<std::shared_ptr<char>> owned;
  int64_t sizeK = floats.getShape()[1];
  HostTensor x = makeTensor({{c.rows, sizeK}, ElementKind::F32}, owned);
  fillRandomly(x);
  auto countCopies = [&](size_t bytes) {
    return c.isCold ? int64_t(llvm::divideCeil(coldBytes, bytes)) : 1;
  };
  SmallVector<int64_t> extents = {c.rows};
  if (options.racesDynamic)
    extents.push_back(dynamicExtent);
  SmallVector<Contender> contenders;
  for (const Layer &layer : layers)
    for (int64_t rows : extents)
      contenders.push_back(layer.prepare(layer.compile(rows, options.plan),
                                         harness.getContext(c.threads), x,
                                         countCopies(layer.bytes)));
  size_t limit = contenders.size();
  double amount = 0;
  contenders.push_back(makeLimit(c, amount));
  for (const PeerKernel &peer : peers) {
    PeerProduct product =
        peer.prepare(getFloats(x), countCopies(peer.weightBytes), c.threads);
    product.run(0);
    // It rounds weights and activations its own way.
    checkProduct(peer.name, product.result, x, floats, 1.2 / std::sqrt(sizeK));
    contenders.push_back(product.run);
  }

  SmallVector<double> seconds = harness.race(contenders);
  auto products = double(c.rows * floats.size());
  Speeds shared;
  for (auto [peer, time] :
       llvm::zip(peers, llvm::drop_begin(seconds, limit + 1)))
    if (products / time > shared.peer)
      shared = {0, 0, products / time, 0, peer.name};
  SmallVector<Speeds> results(layers.size(), shared);
  for (auto [index, layer, speeds] : llvm::enumerate(layers, results)) {
    speeds.ours = products / seconds[index * extents.size()];
    speeds.dynamic =
        options.racesDynamic ? products / seconds[2 * index + 1] : 0;
    speeds.limit = countProducts(layer, c, amount) / seconds[limit];
  }
  return results;
}

static void printRow(StringRef format, StringRef name, StringRef shape,
                     const Speeds &speeds) {
  auto cell = [](const char *style, double value) {
    return std::isnormal(value) ? llvm::formatv(style, value).str() : "";
  };
  llvm::outs() << llvm::formatv(
      "| {0,-22} | {1,-8} | {2,-10} | {3,5:F1} | {4,5} | {5,5} | {6,7} | {7,5} "
      "| {8,5} | {9} |\n",
      format, name, shape, speeds.ours / 1e9, cell("{0:F1}", speeds.peer / 1e9),
      cell("{0:F2}", speeds.ours / speeds.peer),
      cell("{0:F2}", speeds.dynamic / speeds.peer),
      cell("{0:F0}", speeds.limit / 1e9),
      cell("{0:P0}", speeds.ours / speeds.limit), speeds.peerName);
  llvm::outs().flush();
}

static Speeds getMean(ArrayRef<Speeds> all) {
  Speeds mean{1, 1, 1, 1, ""};
  for (const Speeds &speeds : all)
    for (auto field :
         {&Speeds::ours, &Speeds::dynamic, &Speeds::peer, &Speeds::limit})
      mean.*field *= std::pow(speeds.*field, 1.0 / double(all.size()));
  return mean;
}

void qnt::runMatmulSuite(Harness &harness, const MatmulOptions &options) {
  SmallVector<Case> cases = {
      {"M=1 cold", 1, Harness::mostThreads, true}, {"M=8", 8}, {"M=128", 128}};
  if (!options.rows.empty())
    cases = llvm::map_to_vector(options.rows, [&](int64_t rows) {
      return rows ? Case{"M=" + std::to_string(rows), rows} : cases[0];
    });
  llvm::outs()
      << "\nMatmul, f32 in and out, in GMAC/s on two threads, against "
         "each shape's fastest peer.\nThe limit is DRAM for cold cases, "
         "and else the peak of multiplying.\n\n"
         "| Format | Case | N x K | qnt | peer | ratio | dynamic | "
         "limit | share | Peer |\n"
         "|---|---|---|---|---|---|---|---|---|---|\n";
  using Cell = std::pair<StringRef, StringRef>;
  llvm::MapVector<Cell, SmallVector<Speeds>> cells;
  for (const FormatGroup &group : getFormatGroups()) {
    if (llvm::none_of(group.formats, [&](const LayerFormat &format) {
          return format.name.contains(options.filter);
        }))
      continue;
    for (auto [columns, sizeK] : options.shapes) {
      Race race(harness, options, group, columns, sizeK);
      for (const Case &c : cases) {
        for (auto [layer, speeds] : llvm::zip(race.layers, race.run(c))) {
          printRow(layer.format.name, c.name,
                   llvm::formatv("{0}x{1}", columns, sizeK).str(), speeds);
          cells[{layer.format.name, c.name}].push_back(speeds);
        }
      }
    }
  }
  if (options.shapes.size() > 1)
    for (const auto &[cell, all] : cells)
      printRow(cell.first, cell.second, "geomean", getMean(all));
}
