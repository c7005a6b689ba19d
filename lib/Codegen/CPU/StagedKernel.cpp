//===- StagedKernel.cpp - Matmul in floats for many rows ------------------===//
//
// A short stretch of a few panels is dequantized into the L1 cache, and then
// meets every row in the usual tiles of a float matmul.
//
//===----------------------------------------------------------------------===//

#include "MatmulKernels.h"
#include "PanelDecoder.h"
#include "Shares.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

/// Any even number of rows from 4 is a sum of these heights.
static constexpr int64_t tall = 6, shorter = 4;

namespace {

/// The sizes of the kernel's blocks.
struct Blocking {
  explicit Blocking(const CpuTarget &cpu)
      : vectors(cpu.vectorRegisters / 8),
        panels(llvm::divideCeilSigned(vectors * cpu.lanes, P::rows)),
        depth(llvm::bit_floor(
            uint64_t(cpu.l1Cache / 4 / (panels * P::rows * 4)))),
        rows(std::min<int64_t>(cpu.l2Cache / 4 / (depth * 4), 128)) {}

  /// A tile's sums fill three quarters of the registers.
  int64_t vectors;
  /// The decoded weights fill a quarter of the L1 cache.
  int64_t panels, depth;
  /// Their activations fill a quarter of the L2 cache at most.
  int64_t rows;
};

class StagedKernel {
public:
  StagedKernel(const ShareLoop &loop, Blocking blocking);

  void emit() const {
    loop.emit(8, mostPanels, [&](const Share &share) { emitShare(share); });
  }

private:
  /// A stretch of K, in one share.
  struct Step {
    const Share &share;
    Expr begin, firstWord, wordCount;
  };

  static Expr padRows(Expr rows) { return max((rows + 1) / 2 * 2, shorter); }
  Pointer locateSums(const Share &share, Expr column, Expr row) const {
    return sums.get(share.task) +
           (column / columns * padRows(share.rowCount) + row) * columns +
           column % columns;
  }
  void copyActivations(const Step &step) const;
  void decodePanel(const Step &step, Expr panel, int64_t slot) const;
  void addTile(const Step &step, Expr column, Expr row, int64_t height,
               Pointer upcoming) const;
  void addGroup(const Step &step, Expr panel) const;
  void emitShare(const Share &share) const;

  const ShareLoop &loop;
  const CpuTarget &cpu;
  Emitter &e;
  const Matmul &matmul;
  Blocking blocking;
  FloatDecoder decoder;
  int64_t wordDepth, columns, rowStride, mostPanels;
  TaskMemory activations, weights, sums;
};

} // namespace

StagedKernel::StagedKernel(const ShareLoop &loop, Blocking blocking)
    : loop(loop), cpu(loop.schedule.cpu), e(loop.schedule.e),
      matmul(loop.matmul), blocking(blocking), decoder(cpu, matmul),
      wordDepth(matmul.layout.wordDepth), columns(blocking.panels * P::rows),
      // One more cache line keeps the rows in different cache sets.
      rowStride(blocking.depth + 16),
      mostPanels(cpu.l2Cache / 2 / (blocking.rows * columns * 4) *
                 blocking.panels) {
  Expr rows = padRows(loop.tileRows);
  activations = loop.allocate(e.f32, rows * rowStride);
  weights = loop.allocate(e.f32, blocking.depth * columns);
  sums = loop.allocate(e.f32, rows * (mostPanels * P::rows));
}

void StagedKernel::copyActivations(const Step &step) const {
  constexpr int64_t lanes = 32;
  const Share &share = step.share;
  e.loop(0, padRows(share.rowCount), 1, [&](Expr row) {
    // Rows past the last repeat it.
    Exprs position = matmul.getLhsLine(
        share.batch, share.firstRow + min(row, share.rowCount - 1));
    position.emplace_back();
    e.loop(0, step.wordCount * wordDepth, lanes, [&](Expr k) {
      position.back() = step.begin + k;
      Run run = makeRun(position, lanes, matmul.depth, lanes);
      (activations.get(share.task) + (row * rowStride + k))
          .store(run.fillTail(matmul.lhs.load(run), 0));
    });
  });
}

void StagedKernel::decodePanel(const Step &step, Expr panel,
                               int64_t slot) const {
  int64_t blockDepth = matmul.rhsBlockDepth,
          vectors = decoder.countTogether(P::rows / cpu.lanes);
  int64_t width = vectors * cpu.lanes;
  // Within a piece the parameters stay the same.
  int64_t pieceWords =
      (blockDepth == wholeAxis ? blocking.depth
                               : std::gcd(blockDepth, blocking.depth)) /
      wordDepth;
  bool areWhole =
      matmul.depth.getConstant().value_or(1) % (pieceWords * wordDepth) == 0;
  e.loop(0, step.wordCount, pieceWords, [&](Expr piece) {
    Expr block = blockDepth == wholeAxis
                     ? e.index(0)
                     : (step.begin + piece * wordDepth) / blockDepth;
    matmul.panels.prefetchParameters(panel + blocking.panels, block);
    Expr count = areWhole ? e.index(pieceWords)
                          : min(step.wordCount - piece, pieceWords);
    e.loop(0, P::rows, width, [&](Expr column) {
      Parameters parameters =
          matmul.panels.loadParameters(panel, column, width, block);
      e.loop(0, count, 1, [&](Expr index) {
        Expr word = piece + index;
        Pointer to = weights.get(step.share.task) +
                     (word * (wordDepth * columns) + column + slot * P::rows);
        decoder.decode(
            matmul.panels.locateWords(panel, column, step.firstWord + word),
            vectors, [&](int64_t k, Expr values) {
              (to + k * columns)
                  .store(decoder.values.applyParameters(values, parameters));
            });
      });
    });
  });
}

void StagedKernel::addTile(const Step &step, Expr column, Expr row,
                           int64_t height, Pointer upcoming) const {
  constexpr int64_t unroll = 4;
  int64_t vectors = blocking.vectors;
  Pointer totals = locateSums(step.share, column, row);
  auto locate = [&](size_t index) {
    return totals + (index / vectors * columns + index % vectors * cpu.lanes);
  };
  Pointer x = activations.get(step.share.task) + row * rowStride;
  Pointer w = weights.get(step.share.task) + column % columns;
  auto addFour = [&](Expr first, Exprs sofar) {
    for (int64_t panel : llvm::seq(blocking.panels))
      (upcoming + (panel * matmul.panels.wordCount * P::rows +
                   first * P::rows / wordDepth))
          .prefetch();
    for (int64_t k : llvm::seq(unroll)) {
      Exprs factors;
      for (int64_t v : llvm::seq(vectors))
        factors.push_back((w + first * columns + (k * columns + v * cpu.lanes))
                              .load(cpu.lanes));
      Expr *sum = sofar.begin();
      for (int64_t r : llvm::seq(height)) {
        Expr value = (x + first + (r * rowStride + k)).load().splat(cpu.lanes);
        for (Expr factor : factors) {
          *sum = cpu.pin(multiplyAdd(factor, value, *sum));
          ++sum;
        }
      }
    }
    return sofar;
  };
  cpu.vacateRegisters(e);
  Exprs results =
      e.loop(0, step.wordCount * wordDepth, unroll,
             Exprs(height * vectors, e.constant(e.f32, 0, cpu.lanes)), addFour);
  for (auto [index, sum] : llvm::enumerate(results))
    locate(index).store(locate(index).load(cpu.lanes) + sum);
}

/// `panel` is the group's first, within the share.
void StagedKernel::addGroup(const Step &step, Expr panel) const {
  const Share &share = step.share;
  auto find = [&](Expr inShare) {
    return matmul.getPanel(share.batch, share.firstPanel + inShare);
  };
  for (int64_t slot : llvm::seq(blocking.panels))
    decodePanel(step, find(panel + slot), slot);

  Expr next = panel + blocking.panels, isLast = next >= share.panelCount;
  Pointer upcoming = matmul.panels.locateWords(
      find(select(isLast, 0, next)), 0,
      step.firstWord + select(isLast, step.wordCount, 0));
  Expr rows = padRows(share.rowCount);
  Expr tallRows = rows - (tall - rows % tall) % tall / 2 * shorter;
  e.loop(0, columns, blocking.vectors * cpu.lanes, [&](Expr offset) {
    Expr column = panel * P::rows + offset;
    e.loop(0, tallRows, tall,
           [&](Expr row) { addTile(step, column, row, tall, upcoming); });
    e.loop(tallRows, rows, shorter,
           [&](Expr row) { addTile(step, column, row, shorter, upcoming); });
  });
}

void StagedKernel::emitShare(const Share &share) const {
  Expr count = ceilDiv(share.panelCount, blocking.panels) * columns;
  e.loop(0, count * padRows(share.rowCount), P::rows, [&](Expr at) {
    (sums.get(share.task) + at).store(e.constant(e.f32, 0, P::rows));
  });
  e.loop(0, matmul.depth, blocking.depth, [&](Expr begin) {
    Step step{share, begin, begin / wordDepth,
              ceilDiv(min(matmul.depth - begin, blocking.depth), wordDepth)};
    copyActivations(step);
    e.loop(0, share.panelCount, blocking.panels,
           [&](Expr panel) { addGroup(step, panel); });
  });
  e.loop(0, share.rowCount, 1, [&](Expr row) {
    e.loop(0, share.panelCount * P::rows, P::rows, [&](Expr column) {
      loop.store(share, row, column,
                 locateSums(share, column, row).load(P::rows) * decoder.unit);
    });
  });
}

Expr qnt::emitStagedKernel(CpuSchedule &schedule, const Matmul &matmul) {
  Expr zero = schedule.e.index(0);
  int64_t fewest = matmul.kernel.getStagedFrom();
  if (!fewest || matmul.lhs.areIntegers())
    return zero;
  Expr rows = select(matmul.rows < fewest, 0, matmul.rows);
  if (rows.getConstant() == 0)
    return zero;
  Blocking blocking(schedule.cpu);
  Expr some = max(rows, 1);
  Expr tileRows = ceilDiv(ceilDiv(some, ceilDiv(some, blocking.rows)), 2) * 2;
  StagedKernel(
      ShareLoop(schedule, matmul, zero, rows, tileRows, blocking.panels),
      blocking)
      .emit();
  return rows;
}
