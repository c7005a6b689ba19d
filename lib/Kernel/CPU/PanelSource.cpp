//===- PanelSource.cpp - Staging weights from panels ----------------------===//

#include "PanelDecoder.h"
#include "TileSource.h"
#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

namespace {

class PanelSource : public TileSource {
public:
  PanelSource(CpuSchedule &schedule, const Blocking &blocking,
              StorageMatmulOp op, KernelAttr kernel)
      : cpu(schedule.cpu), e(schedule.e), blocking(blocking),
        matmul(e, op, kernel), decoder(cpu, matmul),
        kPerWord(matmul.layout.kPerWord) {
    kMultiple = kPerWord;
    unit = decoder.unit;
  }

  void stage(Expr, const WeightBlock &block, Pointer to) const override {
    for (int64_t slot : llvm::seq(blocking.panels))
      decodePanel(block, matmul.getPanel(block.batch, block.firstPanel + slot),
                  to + slot * P::width);
  }

  void prefetchInTile(const WeightBlock &next, Expr k) const override {
    const PanelLayout &layout = matmul.layout;
    int64_t stored = layout.getStoredWordsPerStep();
    Pointer first =
        matmul.panels.locateWords(matmul.getPanel(next.batch, next.firstPanel),
                                  0, next.begin / layout.kPerStep * stored);
    for (int64_t panel : llvm::seq(blocking.panels))
      (first + (panel * matmul.panels.storedCount * P::width +
                k * (P::width * stored) / layout.kPerStep))
          .prefetch();
  }

private:
  void decodePanel(const WeightBlock &block, Expr panel, Pointer to) const;

  const CpuTarget &cpu;
  Emitter &e;
  Blocking blocking;
  Matmul matmul;
  FloatDecoder decoder;
  int64_t kPerWord;
};

} // namespace

void PanelSource::decodePanel(const WeightBlock &block, Expr panel,
                              Pointer to) const {
  int64_t kPerBlock = matmul.kPerRhsBlock,
          vectors = decoder.countTogether(P::width / cpu.lanes);
  int64_t width = vectors * cpu.lanes;
  Expr firstWord = block.begin / kPerWord, words = block.length / kPerWord;
  // Within a piece the parameters stay the same.
  int64_t pieceWords =
      (kPerBlock == wholeAxis ? blocking.kPerGroup
                              : std::gcd(kPerBlock, blocking.kPerGroup)) /
      kPerWord;
  bool areWhole =
      matmul.sizeK.getConstant().value_or(1) % (pieceWords * kPerWord) == 0;
  e.loop(0, words, pieceWords, [&](Expr piece) {
    Expr index = kPerBlock == wholeAxis
                     ? e.index(0)
                     : (block.begin + piece * kPerWord) / kPerBlock;
    matmul.panels.prefetchParameters(panel + blocking.panels, index);
    Expr count =
        areWhole ? e.index(pieceWords) : min(words - piece, pieceWords);
    e.loop(0, P::width, width, [&](Expr column) {
      Parameters parameters =
          matmul.panels.loadParameters(panel, column, width, index);
      e.loop(0, count, 1, [&](Expr inPiece) {
        Expr word = piece + inPiece;
        Pointer first = to + (word * (kPerWord * blocking.columns) + column);
        decoder.decode(
            matmul.panels.locateWords(panel, column, e.index(0)),
            firstWord + word, vectors, [&](int64_t k, Expr values) {
              (first + k * blocking.columns)
                  .store(decoder.values.applyParameters(values, parameters));
            });
      });
    });
  });
}

std::unique_ptr<TileSource> qnt::createPanelSource(const ShareLoop &loop,
                                                   const Blocking &blocking,
                                                   StorageMatmulOp op,
                                                   KernelAttr kernel) {
  return std::make_unique<PanelSource>(loop.schedule, blocking, op, kernel);
}
