//===- FmaMicrokernel.cpp - Weights decoded to floats in registers --------===//

#include "Microkernels.h"
#include "PanelDecoder.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

class FmaMicrokernel : public Microkernel {
public:
  FmaMicrokernel(const CpuTarget &cpu, const Matmul &matmul)
      : e(matmul.e), cpu(cpu), decoder(cpu, matmul) {
    slots = {e.f32, matmul.layout.wordDepth,
             [](Pointer to, Expr activations) { to.store(activations); }};
  }

  Exprs sum(const Tile &tile) const override {
    Exprs sums = tile.forEachWord(
        e.index(0), tile.wordCount, 1,
        Exprs(tile.slots.size() * tile.weights.size(),
              e.constant(e.f32, 0, cpu.lanes)),
        [&](Expr word, Exprs &sofar) { addWord(tile, word, sofar); });
    for (Expr &sum : sums)
      sum = sum * decoder.unit;
    return sums;
  }

private:
  void addWord(const Tile &tile, Expr word, Exprs &sums) const {
    tile.prefetch(word, cpu.lanes);
    size_t vectors = tile.weights.size();
    size_t together = decoder.getColumns() / cpu.lanes;
    for (size_t first = 0; first < vectors; first += together) {
      auto addWeights = [&](int64_t k, Expr weights) {
        for (auto [row, activations] : llvm::enumerate(tile.slots)) {
          Expr x = (activations + (word * slots.length + k)).load();
          for (size_t i : llvm::seq(together)) {
            Expr &sum = sums[row * vectors + first + i];
            sum = multiplyAdd(weights.slice(i * cpu.lanes, cpu.lanes), x, sum);
          }
        }
      };
      decoder.decode(tile.weights[first] + word * PanelLayout::rows, addWeights);
    }
  }

  Emitter &e;
  const CpuTarget &cpu;
  FloatDecoder decoder;
};

} // namespace

std::unique_ptr<Microkernel> qnt::createFmaMicrokernel(const CpuTarget &cpu,
                                                       const Matmul &matmul) {
  return std::make_unique<FmaMicrokernel>(cpu, matmul);
}
