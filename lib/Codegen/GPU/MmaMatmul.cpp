//===- MmaMatmul.cpp - What the kernels on tensor cores share -------------===//

#include "MmaMatmul.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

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
  if (!Fragments::canBeUnscaled(scheme))
    return Scaling::ToWeights;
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
  return lineLength % plan.span != 0 ? e.constant(e.getI1Type(), 0)
                                     : activations.isMultipleOf(16);
}

void MmaMatmul::padActivations(GpuSchedule &schedule, Expr applies) {
  constexpr int64_t threads = 128;
  if (lineLength % plan.span == 0)
    return;
  int64_t spans = countGroups(knownDepth, plan.span);
  Expr items =
      select(applies, product(e, ArrayRef(lhsExtents).drop_back()) * spans, 0);
  Pointer padded =
      schedule.allocate(activations.getElementType(), items * plan.span)
          .aligned();
  schedule.launch(
      ceilDiv(items, threads), threads, [&](Expr block, Expr thread) {
        Expr item = block * threads + thread, k = item % spans * plan.span;
        e.when(item < items, [&] {
          (padded + item * plan.span)
              .store((activations + (item / spans * knownDepth + k))
                         .load(plan.span, knownDepth - k));
        });
      });
  activations = padded;
  lineLength = spans * plan.span;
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
  Pointer first =
      activations +
      linearize(e, line, ArrayRef(lhsExtents).drop_back()) * lineLength;
  Expr k = at.get();
  if (!isAligned)
    return (first + k).load(plan.span, lineLength - k).bitcast(e.i32);
  if (!hasTail(at.length))
    return (first.aligned() + k)
        .as(e.i32)
        .load(plan.span * plan.getOperandBytes() / 4);
  Expr words = (first.aligned() + min(k, lineLength - plan.span))
                   .as(e.i32)
                   .load(plan.span * plan.getOperandBytes() / 4);
  return select(k < lineLength, words, 0);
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

WarpColumns::WarpColumns(const MmaMatmul &matmul, Expr batch, Expr first,
                         int64_t count, Expr lane)
    : tiles(count / 16), row(lane / 4), span(lane % 4), matmul(matmul),
      fragments(matmul.fragments), width(std::min<int64_t>(count / 8, 4)) {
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

TileWriter::TileWriter(const MmaMatmul &matmul, Expr batch, Expr firstRow,
                       Expr firstColumn, Expr thread)
    : matmul(matmul), batch(batch), firstRow(firstRow), thread(thread) {
  KernelAttr kernel = matmul.kernel;
  int64_t threads = kernel.getWarps() * GpuTarget::warpSize;
  lanes =
      std::clamp<int64_t>(llvm::PowerOf2Ceil(llvm::divideCeil(
                              kernel.getRows() * kernel.getColumns(), threads)),
                          1, 8);
  perRow = kernel.getColumns() / lanes;
  rowsAtOnce = threads / perRow;
  within = thread % perRow * lanes;
  column = firstColumn + within;
  const PanelView &panels = matmul.panels;
  if (matmul.scaling == Scaling::ToResults)
    columnScales = (panels.parameters.scales.aligned() +
                    panels.findBlock(matmul.getPanel(batch, column),
                                     within % P::rows, matmul.e.index(0)))
                       .load(lanes);
  firstRowScale = loadRowScale(thread / perRow);
  for (Expr global :
       {matmul.fragments.appliesGlobal() ? Expr()
                                         : panels.parameters.loadGlobal(),
        matmul.lhsParameters ? matmul.lhsParameters->loadGlobal() : Expr()})
    if (global)
      globals.push_back(global);
}

Expr TileWriter::loadRowScale(Expr row) const {
  Emitter &e = matmul.e;
  if (matmul.hasLhsBlocks())
    return e.constant(e.f32, 1);
  return matmul.loadLhsScale(matmul.getLine(batch, firstRow + row),
                             {e.index(0), 1, 0, e.index(0), 1});
}

void TileWriter::write(Pointer sums, int64_t parts, int64_t stride) const {
  Emitter &e = matmul.e;
  int64_t tileRows = matmul.kernel.getRows();
  Expr scales = columnScales ? decodeFloat(columnScales,
                                           getElementKind(matmul.scheme.scale))
                             : e.constant(e.f32, 1);
  Expr end = select(thread < rowsAtOnce * perRow,
                    min(matmul.rows - firstRow, tileRows), 0);
  bool isWithin =
      matmul.columns.getConstant().value_or(1) % matmul.kernel.getColumns() ==
      0;
  e.loop(thread / perRow, end, rowsAtOnce, firstRowScale,
         [&](Expr row, const Exprs &rowScale) {
           Expr next = rowsAtOnce < tileRows ? loadRowScale(row + rowsAtOnce)
                                             : rowScale[0];
           Pointer first = sums + (row * stride + within);
           Expr total = first.load(lanes);
           for (int64_t part = 1; part < parts; ++part)
             total = total + (first + part * tileRows * stride).load(lanes);
           Expr factor = scales;
           for (Expr global : globals)
             factor = factor * global;
           matmul.storeColumns(
               batch, firstRow + row, column,
               total.to(e.f32) * matmul.fragments.unit * (factor * rowScale[0]),
               isWithin ? e.index(lanes) : matmul.columns - column);
           return Exprs{next};
         });
}
