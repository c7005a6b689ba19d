//===- PreparedRows.cpp - Activations as a CPU kernel wants them ----------===//

#include "PreparedRows.h"

#include "Kernel/Target/MatrixUnit.h"

using namespace mlir;
using namespace mlir::qnt;

/// Lanes that add up to the sum of `bytes`.
static Expr sumBytes(const CpuTarget &cpu, Expr bytes) {
  Emitter &e = bytes.getEmitter();
  Dot dot = cpu.chooseDot(1);
  Expr words = bytes.bitcast(e.i32), sums = cpu.startDot(e, dot);
  int64_t count = words.lanes();
  for (int64_t first = 0; first < count; first += cpu.lanes) {
    Expr ones = e.integers(e.i32, cpu.lanes, [&](int64_t i) {
      return first + i < count ? 0x01010101 : 0;
    });
    sums = cpu.addProducts(dot, sums, ones,
                           words.shuffle(cpu.lanes, [&](int64_t i) {
                             return (first + i) % count;
                           }));
  }
  return cpu.finishDot(sums);
}

PreparedRows::PreparedRows(CpuSchedule &schedule, const Matmul &matmul,
                           Expr tasks, Expr rows, SlotFormat slotFormat,
                           bool defersScales)
    : cpu(schedule.cpu), matmul(matmul), format(std::move(slotFormat)),
      defersScales(defersScales) {
  Emitter &e = matmul.e;
  const Segments &segments = matmul.segments;
  slotsPerRun = llvm::divideCeilSigned(segments.length == 16 ? 16 : 32,
                                       segments.kPerWord);
  segmentStride =
      ceilDiv(segments.words, slotsPerRun) * (slotsPerRun * format.length);
  // An odd count of cache lines keeps the rows in different cache sets.
  int64_t line = 512 / format.element.getIntOrFloatBitWidth();
  rowStride = (ceilDiv(segments.count * segmentStride, line) | 1) * line;
  slots = schedule.allocateForTasks(
      tasks, format.element, (format.zipsRows ? rows + 1 : rows) * rowStride);
  if (matmul.lhs.hasPrologue())
    computed = schedule.allocateForTasks(tasks, e.f32, matmul.sizeK);
  if (matmul.rhsScheme.hasZeros())
    sums = schedule.allocateForTasks(tasks, e.f32, rows * segments.count);
  if (!matmul.lhs.areIntegers())
    return;
  scales = schedule.allocateForTasks(tasks, e.f32, rows * segments.count);
  corrections = schedule.allocateForTasks(tasks, e.i32, rows * segments.count);
}

Pointer PreparedRows::locateSlots(Expr task, Expr row, Expr segment) const {
  return slots.get(task) + (row * rowStride + segment * segmentStride);
}

Pointer PreparedRows::locate(const TaskMemory &memory, Expr task, Expr row,
                             Expr segment) const {
  return memory.get(task) + (row * matmul.segments.count + segment);
}

Expr PreparedRows::loadScale(Expr task, Expr row, Expr segment) const {
  return scales.base ? locate(scales, task, row, segment).load() : Expr();
}

Expr PreparedRows::loadCorrection(Expr task, Expr row, Expr segment) const {
  return format.bias ? locate(corrections, task, row, segment).load()
                     : matmul.e.constant(matmul.e.i32, 0);
}

Expr PreparedRows::addScaled(Expr task, Expr row, Expr segment, Expr total,
                             Expr products, Parameters rhs) const {
  ModeKind mode = matmul.rhsScheme.mode;
  Expr sum = sums.base ? locate(sums, task, row, segment).load() : Expr();
  if (mode == ModeKind::ZeroPoint)
    products = multiplyAdd(rhs.zero, sum * -1, products.to(matmul.e.f32));
  total = matmul.addScaled(
      total, products, defersScales ? Expr() : loadScale(task, row, segment),
      rhs.scale);
  return mode == ModeKind::Offset ? multiplyAdd(rhs.zero, sum, total) : total;
}

void PreparedRows::prepareSegment(const Activations &lhs, Expr task, Expr row,
                                  ArrayRef<Expr> line, Expr segment,
                                  Expr scale) const {
  Emitter &e = matmul.e;
  const Segments &segments = matmul.segments;
  int64_t kPerWord = segments.kPerWord, lanes = slotsPerRun * kPerWord;
  int64_t alignment = segments.length % lanes == 0 ? lanes : kPerWord;
  Pointer first = locateSlots(task, row, segment);
  Expr firstWord = segments.getFirstWord(segment);

  auto copyRun = [&](Expr word, Exprs sum) {
    Exprs position(line);
    position.push_back((firstWord + word) * kPerWord);
    Run run = makeRun(position, lanes, matmul.sizeK, alignment);
    Expr values = segments.mask(lhs.load(run, scale), run, segment);
    format.write(first + word * format.length, values);
    if (scale || sums.base)
      sum[0] = sum[0] + (scale ? sumBytes(cpu, values)
                               : foldLanes(values, add, cpu.lanes));
    return sum;
  };
  Expr sum = foldLanes(e.loop(0, segments.countWords(segment), slotsPerRun,
                              e.constant(scale ? e.i32 : e.f32, 0, cpu.lanes),
                              copyRun)[0],
                       add);
  if (sums.base)
    locate(sums, task, row, segment)
        .store(scale && matmul.rhsScheme.mode == ModeKind::Offset &&
                       !defersScales
                   ? sum.to(e.f32) * scale
                   : sum.to(e.f32));
  if (!scale)
    return;
  locate(scales, task, row, segment).store(scale * format.unit);
  locate(corrections, task, row, segment).store(sum * -format.bias);
}

void PreparedRows::prepareRow(Expr task, Expr row, ArrayRef<Expr> line) const {
  Emitter &e = matmul.e;
  const Segments &segments = matmul.segments;
  Activations lhs = matmul.lhs.hasPrologue()
                        ? matmul.lhs.compute(line, computed.get(task))
                        : matmul.lhs;
  int64_t kPerBlock = matmul.lhs.getKPerBlock();
  Expr perBlock = kPerBlock == wholeAxis || !segments.haveOwnScales
                      ? max(segments.count, 1)
                      : ceilDiv(e.index(kPerBlock), segments.length);
  e.loop(0, segments.count, perBlock, [&](Expr first) {
    Expr scale;
    if (matmul.lhs.areIntegers())
      scale = lhs.getScale(line, first / perBlock);
    Expr count = perBlock.getConstant() == 1
                     ? perBlock
                     : min(perBlock, segments.count - first);
    e.loop(0, count, 1, [&](Expr index) {
      prepareSegment(lhs, task, row, line, first + index, scale);
    });
  });
}

void PreparedRows::prepare(Expr task, Expr batch, Expr firstRow,
                           Expr count) const {
  matmul.e.loop(0, count, 1, [&](Expr row) {
    prepareRow(task, row, matmul.getLhsLine(batch, firstRow + row));
  });
  if (format.zipsRows)
    zipRowPairs(slots.get(task), rowStride, count);
}
