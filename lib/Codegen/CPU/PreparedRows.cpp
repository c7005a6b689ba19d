//===- PreparedRows.cpp - Activations as a CPU kernel wants them ----------===//

#include "PreparedRows.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t slotsPerRun = 2;

/// Lanes that add up to the sum of `bytes`.
static Expr sumBytes(const CpuTarget &cpu, Expr bytes) {
  Emitter &e = bytes.getEmitter();
  Expr words = bytes.bitcast(e.i32), sums = cpu.startDot(e);
  int64_t count = words.lanes();
  Expr ones = e.integers(e.i32, cpu.lanes,
                         [&](int64_t i) { return i < count ? 0x01010101 : 0; });
  for (int64_t first = 0; first < count; first += cpu.lanes)
    sums = cpu.dot(sums, ones, words.shuffle(cpu.lanes, [&](int64_t i) {
      return (first + i) % count;
    }));
  return cpu.finishDot(sums);
}

PreparedRows::PreparedRows(CpuSchedule &schedule, const Matmul &matmul,
                           Expr tasks, Expr rows, int64_t slotLength)
    : cpu(schedule.cpu), matmul(matmul), slotLength(slotLength) {
  Emitter &e = matmul.e;
  const Segments &segments = matmul.segments;
  bool areIntegers = matmul.lhs.areIntegers();
  segmentStride =
      ceilDiv(segments.words, slotsPerRun) * (slotsPerRun * slotLength);
  // An odd count of cache lines keeps the rows in different cache sets.
  int64_t line = areIntegers ? 64 : 16;
  rowStride = (ceilDiv(segments.count * segmentStride, line) | 1) * line;
  slots = schedule.allocateForTasks(tasks, areIntegers ? e.i8 : e.f32,
                                    rows * rowStride);
  if (!areIntegers)
    return;
  scales = schedule.allocateForTasks(tasks, e.f32, rows * segments.count);
  sums = schedule.allocateForTasks(tasks, e.i32, rows * segments.count);
}

Pointer PreparedRows::locateSlots(Expr task, Expr row, Expr segment) const {
  return slots.get(task) + (row * rowStride + segment * segmentStride);
}

Expr PreparedRows::loadScale(Expr task, Expr row, Expr segment) const {
  if (!scales.base)
    return {};
  return (scales.get(task) + (row * matmul.segments.count + segment)).load();
}

Expr PreparedRows::loadSum(Expr task, Expr row, Expr segment) const {
  return (sums.get(task) + (row * matmul.segments.count + segment)).load();
}

void PreparedRows::prepareSegment(
    Expr task, Expr row, ArrayRef<Expr> line, Expr segment, Expr scale,
    function_ref<void(Pointer, Expr)> write) const {
  Emitter &e = matmul.e;
  const Segments &segments = matmul.segments;
  constexpr int64_t wordDepth = PanelLayout::wordDepth;
  constexpr int64_t lanes = slotsPerRun * wordDepth;
  int64_t alignment = segments.length % lanes == 0 ? lanes : wordDepth;
  Pointer first = locateSlots(task, row, segment);
  Expr firstWord = segments.getFirstWord(segment);

  auto copyRun = [&](Expr word, const Exprs &sum) {
    Exprs position(line);
    position.push_back(word * wordDepth);
    Run run = makeRun(position, lanes, matmul.depth, alignment);
    Expr values = segments.mask(matmul.lhs.load(run, scale), run, segment);
    write(first + (word - firstWord) * slotLength, values);
    if (!scale)
      return Exprs();
    return Exprs{sum[0] + sumBytes(cpu, values)};
  };
  Exprs sum =
      e.loop(firstWord, segments.getEndWord(segment), slotsPerRun,
             scale ? Exprs{e.constant(e.i32, 0, cpu.lanes)} : Exprs(), copyRun);
  if (!scale)
    return;
  Expr index = row * segments.count + segment;
  (scales.get(task) + index).store(scale);
  (sums.get(task) + index).store(foldLanes(sum[0], add));
}

void PreparedRows::prepareRow(Expr task, Expr row, ArrayRef<Expr> line,
                              function_ref<void(Pointer, Expr)> write) const {
  Emitter &e = matmul.e;
  const Segments &segments = matmul.segments;
  int64_t blockDepth = matmul.lhs.getBlockDepth();
  Expr perBlock = blockDepth == wholeAxis || !segments.haveOwnScales
                      ? max(segments.count, 1)
                      : ceilDiv(e.index(blockDepth), segments.length);
  e.loop(0, segments.count, perBlock, [&](Expr first) {
    Expr scale;
    if (matmul.lhs.areIntegers())
      scale = matmul.lhs.getScale(line, first / perBlock);
    e.loop(first, min(first + perBlock, segments.count), 1, [&](Expr segment) {
      prepareSegment(task, row, line, segment, scale, write);
    });
  });
}

void PreparedRows::prepare(Expr task, Expr batch, Expr firstRow, Expr count,
                           function_ref<void(Pointer, Expr)> write) const {
  matmul.e.loop(0, count, 1, [&](Expr row) {
    prepareRow(task, row, matmul.getLhsLine(batch, firstRow + row), write);
  });
}
