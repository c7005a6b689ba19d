//===- StagedBytes.cpp - Integer weights, decoded once for many rows ------===//

#include "StagedBytes.h"

#include "PanelDecoder.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

StagedBytes::StagedBytes(CpuSchedule &schedule, const Matmul &matmul,
                         Expr tasks, int64_t slots)
    : cpu(schedule.cpu), matmul(matmul), slices(matmul.layout.kPerWord / 4),
      planes(1 + matmul.rhsScheme.hasZeros()),
      lines(ceilDiv(matmul.panels.wordCount * slices, 16) * 16),
      bytes(schedule.allocateForTasks(tasks, matmul.e.i32,
                                      lines * (slots * P::width))),
      parameters(schedule.allocateForTasks(tasks, matmul.e.f32,
                                           matmul.panels.blockCount *
                                               (slots * planes * P::width))) {}

bool StagedBytes::needsDecoding(const Scheme &scheme) {
  return Field(scheme).usedBits < 8;
}

Pointer StagedBytes::locate(Expr task, int64_t slot) const {
  return bytes.get(task) + lines * (slot * P::width);
}

Pointer StagedBytes::locateParameters(Expr task, int64_t slot,
                                      Expr block) const {
  return parameters.get(task) +
         (matmul.panels.blockCount * slot + block) * (planes * P::width);
}

void StagedBytes::stage(Expr task, int64_t slot, Expr panel) const {
  constexpr int64_t linesAhead = 32;
  Emitter &e = matmul.e;
  const P &layout = matmul.layout;
  int64_t words = layout.getWordsPerStep(),
          stored = layout.getStoredWordsPerStep();
  Pointer to = locate(task, slot);
  e.loop(0, matmul.panels.wordCount / words, 1, [&](Expr step) {
    Pointer from = matmul.panels.locateWords(panel, 0, step * stored);
    for (int64_t line : llvm::seq(stored))
      (from + (line + linesAhead) * P::width).prefetch();
    for (int64_t column = 0; column < P::width; column += cpu.lanes) {
      for (int64_t word : llvm::seq(words)) {
        Expr packed =
            loadWords(layout, from + column, e.index(word), cpu.lanes);
        for (int64_t slice : llvm::seq(slices))
          (to + step * (words * slices * P::width) +
           ((word * slices + slice) * P::width + column))
              .store(getSlice(cpu, matmul, packed, slice));
      }
    }
  });
  e.loop(matmul.panels.wordCount * slices, lines, 1, [&](Expr line) {
    (to + line * P::width).store(e.constant(e.i32, 0, P::width));
  });
}

void StagedBytes::stageParameters(Expr task, int64_t slot, Expr panel) const {
  constexpr int64_t blocksAhead = 16;
  matmul.e.loop(0, matmul.panels.blockCount, 1, [&](Expr block) {
    matmul.panels.prefetchParameters(panel, block + blocksAhead);
    Parameters decoded =
        matmul.panels.loadParameters(panel, 0, P::width, block);
    Pointer to = locateParameters(task, slot, block);
    to.store(decoded.scale);
    if (decoded.zero)
      (to + P::width).store(decoded.zero);
  });
}

Parameters StagedBytes::loadParameters(Expr task, int64_t slot, Operand column,
                                       int64_t lanes, Expr block) const {
  Pointer first = locateParameters(task, slot, block) + column;
  return {first.load(lanes),
          planes > 1 ? (first + P::width).load(lanes) : Expr()};
}

SlotFormat qnt::makeSliceSlots(const Matmul &matmul, unsigned bits) {
  int64_t length = matmul.layout.kPerWord;
  Type element = matmul.e.getIntegerType(bits);
  WeightBytes bytes = WeightBytes::of(matmul.rhsScheme).value_or(WeightBytes{});
  auto write = [=](Pointer to, Expr activations) {
    auto pick = [&](int64_t i) {
      int64_t byte = bits == 8 ? i % 4 : i / 2 % 2 + i % 2 * 2,
              inWord = i % length;
      return i - inWord + byte * (length / 4) + inWord / 4;
    };
    to.store(activations.shuffle(activations.lanes(), pick).to(element));
  };
  return {element, length, write, bytes.bias, bytes.unit};
}
