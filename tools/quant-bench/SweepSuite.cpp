//===- SweepSuite.cpp - Matmul over many sizes, and over many threads -----===//

#include "Layers.h"

#include <atomic>

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t hiddenSize = 2560;

namespace {
/// Races sizes against each other, and prints the largest fall between two.
class Sweep {
public:
  void add(int64_t size, Contender contender, int64_t count) {
    sizes.push_back(size);
    contenders.push_back(std::move(contender));
    products.push_back(double(count));
  }

  void run(const Harness &harness, StringRef format, StringRef axis) const {
    SmallVector<double> seconds = harness.race(contenders);
    std::string points;
    double last = 0, fall = 0;
    int64_t where = 0;
    for (auto [size, count, time] : llvm::zip(sizes, products, seconds)) {
      double speed = count / time / 1e9;
      points += llvm::formatv(" {0}:{1:F1}", size, speed);
      if (1 - speed / last > fall)
        std::tie(fall, where) = std::pair(1 - speed / last, size);
      last = speed;
    }
    llvm::outs() << llvm::formatv("| {0} | {1} | {2:P0} at {3} |{4} |\n",
                                  format, axis, fall, where, points);
    llvm::outs().flush();
  }

private:
  SmallVector<int64_t> sizes;
  SmallVector<Contender> contenders;
  SmallVector<double> products;
};
} // namespace

static HostTensor makeInput(int64_t rows, int64_t sizeK,
                            SmallVectorImpl<std::shared_ptr<char>> &keepAlive) {
  return makeWeights(rows, sizeK, /*areTernary=*/false, keepAlive);
}

static void sweepRows(Harness &harness, const LayerFormat &format,
                      StringRef kernel) {
  SmallVector<std::shared_ptr<char>> memory;
  Layer layer(harness, format, makeInput(hiddenSize, hiddenSize, memory));
  std::shared_ptr<Executable> executable = layer.compile(dynamicExtent, kernel);
  Sweep sweep;
  // Past the first tiles, kernels change only around multiples of 32.
  for (int64_t rows = 1; rows <= 512; ++rows)
    if (rows <= 40 || (rows + 1) % (rows < 140 ? 16 : 64) < 3)
      sweep.add(rows,
                layer.prepare(executable,
                              harness.getContext(Harness::mostThreads),
                              makeInput(rows, hiddenSize, memory)),
                rows * hiddenSize * hiddenSize);
  sweep.run(harness, format.name, "M");
}

static void sweepOddSizes(Harness &harness, const LayerFormat &format,
                          int64_t rows, bool sweepsDepth) {
  SmallVector<std::shared_ptr<char>> memory;
  Sweep sweep;
  for (int64_t size : {2047, 2048, 2049, 2311, 2560, 2577}) {
    int64_t columns = sweepsDepth ? hiddenSize : size,
            sizeK = sweepsDepth ? size : hiddenSize;
    Layer layer(harness, format, makeInput(columns, sizeK, memory));
    sweep.add(size,
              layer.prepare(layer.compile(rows, ""),
                            harness.getContext(Harness::mostThreads),
                            makeInput(rows, sizeK, memory)),
              rows * columns * sizeK);
  }
  sweep.run(harness, format.name,
            llvm::formatv("{0} at M={1}", sweepsDepth ? "K" : "N", rows).str());
}

void qnt::runSweepSuite(Harness &harness, const MatmulOptions &options) {
  llvm::outs() << "\nMatmul on hot weights and two threads. Other extents are "
                  "2560, and a swept M is dynamic.\n\n"
                  "| Format | Swept | Largest fall | Size:GMAC/s |\n"
                  "|---|---|---|---|\n";
  for (const FormatGroup &group : getFormatGroups()) {
    for (const LayerFormat &format : group.formats) {
      if (!format.name.contains(options.filter))
        continue;
      sweepRows(harness, format, options.plan);
      for (int64_t rows : {1, 32})
        for (bool sweepsDepth : {false, true})
          sweepOddSizes(harness, format, rows, sweepsDepth);
    }
  }
}

void qnt::runThreadSuite(Harness &harness) {
  constexpr int threads = Harness::mostThreads;
  // Each task waits for the other, so that neither thread can do both.
  Contender meet = [&](int64_t) {
    std::atomic<int> arrived = 0;
    runOnThreads(harness.getContext(threads), threads, [&](int64_t) {
      for (++arrived; arrived < threads;) {
      }
    });
  };
  llvm::outs() << llvm::formatv(
      "\nHanding a task to a second thread and joining it takes {0:F2} us.\n\n"
      "Ternary x int8 of 6912x2560 on two cores, in GMAC/s.\n\n"
      "| M | 1 thread | 2 | 4 | 16 | 64 |\n|---|---|---|---|---|---|\n",
      harness.race(meet)[0] * 1e6);

  SmallVector<std::shared_ptr<char>> memory;
  HostTensor weights = makeInput(6912, hiddenSize, memory);
  Layer layer(harness, getFormatGroups()[0].formats[0], weights);
  SmallVector<RuntimeHandle<qnt_context>> contexts;
  for (int count : {1, 2, 4, 16, 64})
    contexts.push_back(harness.createUnpinnedContext(count));
  for (int64_t rows : {1, 8, 128}) {
    std::shared_ptr<Executable> executable = layer.compile(rows, "");
    HostTensor x = makeInput(rows, hiddenSize, memory);
    llvm::outs() << "| " << rows << " |";
    for (double seconds :
         harness.race(llvm::map_to_vector(contexts, [&](const auto &context) {
           return layer.prepare(executable, context.get(), x);
         })))
      llvm::outs() << llvm::formatv(" {0:F0} |", double(rows * weights.size()) /
                                                     seconds / 1e9);
    llvm::outs() << "\n";
  }
}
