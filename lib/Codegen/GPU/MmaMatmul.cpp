//===- MmaMatmul.cpp - What the kernels on tensor cores share -------------===//

#include "MmaMatmul.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;
using Scaling = MmaMatmul::Scaling;

/// Each form leaves as much as it can to compile time.
Expr Depth::findBlock(int64_t block) const {
  if (block == wholeAxis)
    return index * 0;
  if (block % length == 0)
    return index / (block / length);
  if (length % block == 0 && block % step == 0)
    return index * (length / block) + offset / block;
  if (length % block == 0 && step % block == 0)
    return index * (length / block) + own / block + offset / block;
  return get() / block;
}

static int64_t getKnownDepth(StorageMatmulOp op) {
  return getConstantIntValue(op.getLhsExtents().back()).value_or(dynamicExtent);
}

static MmaPlan makePlan(StorageMatmulOp op, const GpuTarget &gpu) {
  return {getSchemeOrNull(op.getLhsSchemeAttr()),
          getKind(op.getLhs().front().getType()),
          op.getRhsSchemeAttr().getValue(),
          op.getTransposeRhs(),
          getKnownDepth(op),
          gpu.multipliesFp8};
}

StringRef qnt::findWhyUnsuited(StorageMatmulOp op, KernelAttr kernel,
                               const GpuTarget &gpu) {
  if (!gpu.hasTensorCores || !op.getRhsLayoutAttr())
    return "tensor cores need sm_80 or newer, and repacked weights";
  MmaPlan plan = makePlan(op, gpu);
  if (!plan.reason.empty())
    return plan.reason;
  bool isPrefill = kernel.getFamily() == KernelFamily::Prefill;
  if (isPrefill && !plan.suitsPrefill())
    return "a scale changes within a stage of prefill";
  if (MmaPlan::countSharedBytes(kernel.getRows(), kernel.getColumns(),
                                isPrefill ? 1 : kernel.getWarps()) >
      gpu.sharedBytes)
    return "its sums don't fit in shared memory";
  return "";
}

static Scaling chooseScaling(const Scheme &scheme, const MmaPlan &plan,
                             KernelAttr kernel) {
  if (!plan.canBeUnscaled)
    return Scaling::ToWeights;
  if (kernel.getFamily() == KernelFamily::Batch &&
      plan.countFoldedSteps(kernel.getRows()) > 1)
    return Scaling::ToPartialSums;
  if (plan.segment == wholeAxis && !scheme.hasZeros())
    return Scaling::ToResults;
  bool spansSteps =
      plan.segment == wholeAxis || plan.segment % plan.getStepDepth() == 0;
  return plan.isHalf() &&
                 (kernel.getFamily() == KernelFamily::Prefill || !spansSteps)
             ? Scaling::ToWeights
             : Scaling::ToPartialSums;
}

MmaMatmul::MmaMatmul(GpuSchedule &schedule, StorageMatmulOp op,
                     KernelAttr kernel)
    : Product(schedule.e, op), gpu(schedule.gpu), kernel(kernel),
      scheme(op.getRhsSchemeAttr().getValue()), plan(makePlan(op, gpu)),
      knownDepth(getKnownDepth(op)),
      scaling(chooseScaling(scheme, plan, kernel)),
      panels(e, op.getRhs(), scheme, getExtents(e, op.getRhsExtents()),
             op.getRhsLayoutAttr().getValue(scheme)),
      activations(getPointer(e, op.getLhs().front())),
      fragments(e, gpu, scheme, plan, scaling == Scaling::ToWeights),
      blockDepth(getSegmentLength(wholeAxis,
                                  getBlockExtent(scheme, !op.getTransposeRhs()),
                                  knownDepth)),
      blockColumns(getBlockExtent(scheme, op.getTransposeRhs())) {
  if (SchemeAttr lhs = op.getLhsSchemeAttr())
    lhsParameters.emplace(e, op.getLhs().drop_front(), lhs.getValue(),
                          lhsExtents);
}

Expr MmaMatmul::areAligned() const {
  return lineLength % plan.span != 0 && !lastSpan
             ? e.constant(e.getI1Type(), 0)
             : activations.isMultipleOf(16);
}

bool MmaMatmul::keepsLastSpan() const {
  return lineLength % plan.span != 0 && lineLength > plan.span &&
         llvm::all_of(ArrayRef(lhsExtents).drop_back(),
                      [](Expr extent) { return extent.getConstant() == 1; });
}

void MmaMatmul::loadLastSpan() {
  int64_t rest = lineLength % plan.span;
  if (keepsLastSpan())
    lastSpan = (activations + (lineLength - rest))
                   .load(plan.span, e.index(rest))
                   .bitcast(e.i32);
}

void MmaMatmul::copyActivations(GpuSchedule &schedule, Pointer to,
                                int64_t length, Expr applies) const {
  constexpr int64_t threads = 128;
  int64_t lanes = std::gcd(length, 16 / plan.getOperandBytes()),
          runs = length / lanes;
  Expr items = select(applies, countLines() * runs, 0);
  schedule.launch(
      ceilDiv(items, threads), threads, [&](Expr block, Expr thread) {
        Expr item = block * threads + thread, k = item % runs * lanes;
        e.when(item < items, [&] {
          (to + item * lanes)
              .store((activations + (item / runs * knownDepth + k))
                         .load(lanes, knownDepth - k));
        });
      });
}

void MmaMatmul::padActivations(GpuSchedule &schedule, Expr applies) {
  if (lineLength % plan.span == 0 || keepsLastSpan())
    return;
  lineLength = countGroups(knownDepth, plan.span) * plan.span;
  Pointer padded =
      schedule.allocate(activations.getElementType(),
                        select(applies, countLines() * lineLength, 0));
  copyActivations(schedule, padded, lineLength, applies);
  activations = padded;
}

Exprs MmaMatmul::getLine(Expr batch, Expr row) const {
  return getLhsLine(batch, min(row, rows - 1));
}

Expr MmaMatmul::getPanel(Expr batch, Expr column) const {
  Expr count = ceilDiv(columns, P::rows), panel = column / P::rows;
  if (columns.getConstant().value_or(1) % kernel.getColumns() != 0)
    panel = min(panel, count - 1);
  return linearize(e, getRhsBatch(batch), rhsBatchExtents) * count + panel;
}

Expr MmaMatmul::loadActivations(ArrayRef<Expr> line, const Depth &at,
                                bool isAligned) const {
  Pointer first = activations + findLine(line) * lineLength;
  Expr k = at.get();
  if (!isAligned)
    return (first + k).load(plan.span, lineLength - k).bitcast(e.i32);
  if (!hasTail(at.length))
    return (first.aligned() + k)
        .as(e.i32)
        .load(plan.span * plan.getOperandBytes() / 4);
  int64_t whole = lineLength / plan.span * plan.span;
  Expr words = (first.aligned() + min(k, whole - plan.span))
                   .as(e.i32)
                   .load(plan.span * plan.getOperandBytes() / 4);
  return lastSpan
             ? select(k < whole, words, select(equal(k, whole), lastSpan, 0))
             : select(k < whole, words, 0);
}

bool MmaMatmul::hasLhsBlocks() const {
  return lhsParameters && lhsParameters->blocks.cell.back() != wholeAxis;
}

Expr MmaMatmul::loadLhsScale(ArrayRef<Expr> line, const Depth &at) const {
  if (!lhsParameters)
    return e.constant(e.f32, 1);
  const Grid &blocks = lhsParameters->blocks;
  Exprs position(line);
  position.push_back(e.index(0));
  Expr block = at.findBlock(blocks.cell.back());
  if (hasTail(at.length))
    block = min(block, blocks.counts.back() - 1);
  return decodeFloat(
      (lhsParameters->scales + (blocks.find(position) + block)).load(),
      getElementKind(lhsParameters->scheme.scale));
}

void MmaMatmul::promote(ArrayRef<Expr> sums, ArrayRef<Parameters> scales,
                        ArrayRef<Expr> rowScales,
                        MutableArrayRef<Expr> totals) const {
  // Where a thread's two columns have one scale, they share its products too.
  // A column that has a NaN is NaN anyway, and its scale mustn't spread that.
  Expr shared;
  if (!scales.empty() && (blockColumns == wholeAxis || blockColumns % 2 == 0))
    shared = select(isNan(scales[0].scale), scales[1].scale, scales[0].scale);
  for (int64_t i : llvm::seq<int64_t>(sums.size())) {
    Expr sum = sums[i].to(e.f32);
    if (scales.empty()) {
      totals[i] = totals[i] + sum;
      continue;
    }
    Expr scale = shared ? shared : scales[i / 2 % 2].scale;
    totals[i] = fma(
        sum, rowScales.empty() ? scale : scale * rowScales[i / 4].lane(i % 2),
        totals[i]);
  }
}

WarpColumns::WarpColumns(const MmaMatmul &matmul, Expr batch, Expr first,
                         int64_t count, Expr lane)
    : tiles(count / 16), row(lane / 4), span(lane % 4),
      fragments(matmul.fragments), matmul(matmul),
      width(std::min<int64_t>(count / 8, 4)) {
  fragments.enterKernel(lane, matmul.panels.parameters);
  for (int64_t start = 0; start < count; start += 8 * width) {
    places.push_back(row * width + start);
    panelIndices.push_back(matmul.getPanel(batch, first + places.back()));
  }
}

Depth WarpColumns::locate(Expr index, int64_t length, int64_t offset) const {
  return {index, length, offset, span * matmul.plan.span,
          matmul.plan.getStepDepth()};
}

Pointer WarpColumns::locateWord(size_t group, const Depth &at,
                                int64_t word) const {
  int64_t wordDepth = P(matmul.scheme, /*depthIsLast=*/true).wordDepth;
  const PanelView &panels = matmul.panels;
  Expr first = at.index * (at.length / wordDepth) + at.own / wordDepth;
  int64_t later = at.offset / wordDepth + word;
  if (matmul.hasTail(at.length))
    first = min(first + std::exchange(later, 0), panels.wordCount - 1);
  return panels.locateWords(panelIndices[group], places[group] % P::rows,
                            first) +
         later * P::rows;
}

Exprs WarpColumns::loadWords(const Depth &at) const {
  int64_t wordDepth = P(matmul.scheme, /*depthIsLast=*/true).wordDepth;
  Exprs words;
  for (size_t group : llvm::seq(places.size()))
    for (int64_t word : llvm::seq(matmul.plan.span / wordDepth))
      words.push_back(matmul.gpu.loadOnce(locateWord(group, at, word), width));
  return words;
}

Exprs WarpColumns::loadParameters(const Depth &at) const {
  const PanelView &panels = matmul.panels;
  Expr block = at.findBlock(matmul.blockDepth);
  if (matmul.hasTail(at.length))
    block = min(block, panels.blockCount - 1);
  Exprs stored;
  for (auto [panel, place] : llvm::zip(panelIndices, places))
    for (const Pointer &part :
         {panels.parameters.scales, panels.parameters.zeros})
      if (part)
        stored.push_back(
            (part.aligned() + panels.findBlock(panel, place % P::rows, block))
                .load(width));
  return stored;
}

SmallVector<Parameters> WarpColumns::prepare(ArrayRef<Expr> stored) const {
  SmallVector<Parameters> prepared;
  while (!stored.empty()) {
    Expr scales = stored.consume_front();
    llvm::append_range(prepared,
                       fragments.prepare(scales, matmul.scheme.hasZeros()
                                                     ? stored.consume_front()
                                                     : Expr()));
  }
  return prepared;
}

Exprs WarpColumns::decode(ArrayRef<Expr> words, ArrayRef<Parameters> prepared,
                          int64_t tile) const {
  size_t perGroup = words.size() / places.size();
  std::array<Exprs, 2> decoded;
  for (int64_t half : {0, 1}) {
    int64_t column = 2 * tile + half;
    for (Expr word : words.slice(column / width * perGroup, perGroup))
      decoded[half].append(
          fragments.decode(word.lane(column % width),
                           prepared.empty() ? Parameters() : prepared[column]));
  }
  Exprs operands;
  for (auto [first, second] : llvm::zip(decoded[0], decoded[1]))
    operands.append({first, second});
  return operands;
}

void WarpColumns::storeSums(ArrayRef<Expr> sums, Pointer to, int64_t stride,
                            int64_t rows) const {
  size_t perTile = sums.size() / tiles;
  for (int64_t first = 0; first < rows; first += 8) {
    for (int64_t second : llvm::seq(std::min<int64_t>(rows - first, 2))) {
      Expr at = span * 2 + (first + second);
      Expr exists = first + 8 <= rows
                        ? matmul.e.constant(matmul.e.getI1Type(), 1)
                        : at < rows;
      matmul.e.when(exists, [&] {
        for (auto [group, place] : llvm::enumerate(places)) {
          Exprs values;
          for (size_t column : llvm::seq(group * width, (group + 1) * width))
            values.push_back(sums[column / 2 * perTile + first / 2 +
                                  column % 2 * 2 + second]);
          (to.as(sums[0].getElementType()) + (span * (2 * stride) + place) +
           (first + second) * stride)
              .store(concat(values));
        }
      });
    }
  }
}

ResultScales::ResultScales(const MmaMatmul &matmul, Expr batch, Expr column,
                           int64_t lanes)
    : matmul(matmul), batch(batch) {
  const PanelView &panels = matmul.panels;
  if (matmul.scaling == Scaling::ToResults)
    stored = (panels.parameters.scales.aligned() +
              panels.findBlock(matmul.getPanel(batch, column), column % P::rows,
                               matmul.e.index(0)))
                 .load(lanes);
  for (Expr global :
       {matmul.fragments.appliesGlobal() ? Expr()
                                         : panels.parameters.loadGlobal(),
        matmul.lhsParameters ? matmul.lhsParameters->loadGlobal() : Expr()})
    if (global)
      globals.push_back(global);
}

Expr ResultScales::loadRowScale(Expr row) const {
  Emitter &e = matmul.e;
  if (matmul.hasLhsBlocks())
    return e.constant(e.f32, 1);
  return matmul.loadLhsScale(matmul.getLine(batch, row),
                             {e.index(0), 1, 0, e.index(0), 1});
}

Expr ResultScales::getColumnScales() const {
  Expr scales = stored
                    ? decodeFloat(stored, getElementKind(matmul.scheme.scale))
                    : matmul.e.constant(matmul.e.f32, 1);
  for (Expr global : globals)
    scales = scales * global;
  return scales;
}

Expr ResultScales::apply(Expr sums, Expr columnScales, Expr rowScale) const {
  return sums.to(matmul.e.f32) * matmul.fragments.unit *
         (columnScales * rowScale);
}

static int64_t countThreads(KernelAttr kernel) {
  return kernel.getWarps() * warpSize;
}

TileWriter::TileWriter(const MmaMatmul &matmul, Expr batch, Expr firstRow,
                       Expr firstColumn, Expr thread)
    : matmul(matmul), batch(batch), firstRow(firstRow), thread(thread),
      lanes(std::clamp<int64_t>(
          llvm::PowerOf2Ceil(llvm::divideCeil(matmul.kernel.getRows() *
                                                  matmul.kernel.getColumns(),
                                              countThreads(matmul.kernel))),
          1, 8)),
      perRow(matmul.kernel.getColumns() / lanes),
      rowsAtOnce(countThreads(matmul.kernel) / perRow),
      within(thread % perRow * lanes), column(firstColumn + within),
      scales(matmul, batch, column, lanes),
      firstRowScale(scales.loadRowScale(firstRow + thread / perRow)) {}

void TileWriter::write(Pointer sums, int64_t parts, int64_t stride) const {
  Emitter &e = matmul.e;
  int64_t tileRows = matmul.kernel.getRows();
  Expr columnScales = scales.getColumnScales();
  Expr end = select(thread < rowsAtOnce * perRow,
                    min(matmul.rows - firstRow, tileRows), 0);
  bool isWithin =
      matmul.columns.getConstant().value_or(1) % matmul.kernel.getColumns() ==
      0;
  e.loop(thread / perRow, end, rowsAtOnce, firstRowScale,
         [&](Expr row, const Exprs &rowScale) {
           Expr next = rowsAtOnce < tileRows
                           ? scales.loadRowScale(firstRow + row + rowsAtOnce)
                           : rowScale[0];
           Pointer first = sums + (row * stride + within);
           Expr total = first.load(lanes);
           for (int64_t part = 1; part < parts; ++part)
             total = total + (first + part * tileRows * stride).load(lanes);
           matmul.storeColumns(batch, firstRow + row, column,
                               scales.apply(total, columnScales, rowScale[0]),
                               isWithin ? e.index(lanes)
                                        : matmul.columns - column);
           return Exprs{next};
         });
}
