//===- MmaMatmul.cpp - What the kernels on tensor cores share -------------===//

#include "MmaMatmul.h"

#include <numeric>

#include <cfloat>

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;
using Scaling = MmaMatmul::Scaling;

/// Each form leaves as much as it can to compile time.
Expr KPosition::findBlock(int64_t block) const {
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

static Scaling chooseScaling(const Scheme *scheme, const MmaPlan &plan,
                             KernelAttr kernel, bool isStaged) {
  if (!plan.canBeUnscaled)
    return Scaling::ToWeights;
  if (!isStaged && plan.countFoldedSteps(kernel.getRows()) > 1)
    return Scaling::ToPartialSums;
  if (!scheme || (plan.segment == wholeAxis && !scheme->hasZeros() &&
                  !scheme->hasSuperBlocks()))
    return Scaling::ToResults;
  bool spansSteps =
      plan.segment == wholeAxis || plan.segment % plan.getKPerStep() == 0;
  return plan.isHalf() && (isStaged || !spansSteps) ? Scaling::ToWeights
                                                    : Scaling::ToPartialSums;
}

MmaMatmul::MmaMatmul(GpuSchedule &schedule, StorageMatmulOp op,
                     KernelAttr kernel, bool isStaged, MmaKind kind)
    : Product(schedule.e, op), gpu(schedule.gpu), kernel(kernel),
      scheme(getSchemeOrNull(op.getRhsSchemeAttr())),
      plan(MatmulProblem(op), gpu, kind),
      scaling(chooseScaling(scheme, plan, kernel, isStaged)) {
  sortsLines = routes && kind == MmaKind::Warpgroup;
  if (!LeftRows::areComputed(op))
    activations = getPointer(e, op.getLhs().front());
  if (!scheme) {
    plainWeights = getPointer(e, op.getRhs().front());
    return;
  }
  panels.emplace(e, op.getRhs(), *scheme, getExtents(e, op.getRhsExtents()),
                 op.getRhsLayoutAttr().getValue(*scheme));
  fragments.emplace(e, gpu, flatten(op.getRhsSchemeAttr()).getValue(), plan,
                    scaling == Scaling::ToWeights);
  kPerBlock = getSegmentLength(
      wholeAxis, getBlockExtent(*scheme, !plan.kIsLast), plan.sizeK);
  blockColumns = getBlockExtent(*scheme, plan.kIsLast);
  if (!plan.scalesLhs)
    return;
  const Scheme &lhs = op.getLhsSchemeAttr().getValue();
  if (op.getQuantizeLhs())
    lhsParameters.emplace(lhs, lhsExtents);
  else
    lhsParameters.emplace(e, op.getLhs().drop_front(), lhs, lhsExtents);
}

LeftRows::Form MmaMatmul::getLhsForm() const {
  return !plan.isSplit    ? LeftRows::Form::Stored
         : plan.scalesLhs ? LeftRows::Form::Unscaled
                          : LeftRows::Form::Dequantized;
}

Exprs MmaMatmul::toTerms(Expr values) const {
  if (!plan.isSplit)
    return {values.bitcast(e.i32)};
  auto pack = [&](Expr floats) {
    Exprs words;
    for (int64_t lane = 0; lane < floats.lanes(); lane += 2)
      words.push_back(
          gpu.packPair(plan.operand, floats.lane(lane), floats.lane(lane + 1)));
    return concat(words);
  };
  double largest = getFloatFormat(plan.operand).getLargest();
  Exprs terms;
  for (int64_t term = 1; term < plan.lhsTerms; ++term) {
    // No number may round to an infinity, and one that is stays for the last.
    Expr rounded = gpu.roundToBf16(
        select(abs(values) <= FLT_MAX, min(max(values, -largest), largest), 0));
    terms.push_back(pack(rounded));
    values = values - rounded;
  }
  terms.push_back(pack(values));
  return terms;
}

void MmaMatmul::splitActivations(GpuSchedule &schedule, StorageMatmulOp op,
                                 CallOffer offer) {
  if (!plan.isSplit)
    return;
  constexpr int64_t lanes = 8;
  LeftRows source(schedule, op);
  int64_t unit = std::max(plan.span, lanes);
  lineLength = ceilDiv(sizeK, unit) * unit;
  termStride = countLines() * lineLength;
  activations = schedule.allocate(
      e.i16, select(offer.mayApply, termStride * plan.lhsTerms, 0));
  schedule.forEachRun(
      {select(offer.applies, countLines(), 0), lineLength}, {1, lanes},
      [&](const Run &place) {
        Expr line = place.position[0], k = place.getColumn();
        Exprs position = findSource(line);
        position.push_back(k);
        Expr values = e.choose(
            k < sizeK,
            [&] {
              return source.load(makeRun(position, lanes, sizeK, lanes),
                                 getLhsForm());
            },
            [&] { return e.constant(e.f32, 0, lanes); });
        for (auto [term, words] : llvm::enumerate(toTerms(values)))
          (activations + (termStride * term + line * lineLength + k))
              .as(e.i32)
              .store(words);
      });
}

Expr MmaMatmul::areAligned() const {
  if (plan.isSplit)
    return e.constant(e.getI1Type(), 1);
  Expr isFirstAligned = activations.isMultipleOf(16);
  return lastSpan ? isFirstAligned
                  : isFirstAligned & equal(lineLength % plan.span, 0);
}

Expr MmaMatmul::areWeightsAligned(int64_t bytes) const {
  if (!plainWeights)
    return e.constant(e.getI1Type(), 1);
  return plainWeights.isMultipleOf(bytes) &
         equal((plan.kIsLast ? sizeK : columns) %
                   (bytes / plan.getOperandBytes()),
               0);
}

bool MmaMatmul::keepsLastSpan() const {
  int64_t length = lineLength.getConstant().value_or(0);
  return length % plan.span != 0 && length > plan.span &&
         countLines().getConstant() == 1;
}

void MmaMatmul::loadLastSpan() {
  Expr rest = lineLength % plan.span;
  if (keepsLastSpan())
    lastSpan = (activations + (lineLength - rest))
                   .load(plan.span, rest)
                   .bitcast(e.i32);
}

void MmaMatmul::copyActivations(GpuSchedule &schedule, Pointer to, Expr length,
                                Expr applies) const {
  constexpr int64_t threads = 128;
  int64_t lanes =
      std::gcd(length.getConstant().value_or(0), 16 / plan.getOperandBytes());
  Expr runs = length / lanes, items = select(applies, countLines() * runs, 0);
  schedule.launch(
      ceilDiv(items, threads), threads, [&](Expr block, Expr thread) {
        Expr item = block * threads + thread, k = item % runs * lanes;
        e.when(item < items, [&] {
          Expr line =
              sortsLines ? findLine(findSource(item / runs)) : item / runs;
          (to + item * lanes)
              .store((activations + (line * sizeK + k)).load(lanes, sizeK - k));
        });
      });
}

void MmaMatmul::padActivations(GpuSchedule &schedule, CallOffer offer) {
  if (lineLength.getConstant().value_or(0) % plan.span == 0 || keepsLastSpan())
    return;
  lineLength = ceilDiv(sizeK, plan.span) * plan.span;
  Pointer padded =
      schedule.allocate(activations.getElementType(),
                        select(offer.mayApply, countLines() * lineLength, 0));
  copyActivations(schedule, padded, lineLength, offer.applies);
  activations = padded;
}

Exprs MmaMatmul::findSource(Expr line) const {
  return sortsLines ? routes->getLhsLine(routes->getSlotAt(line))
                    : delinearize(line, ArrayRef(lhsExtents).drop_back());
}

Exprs MmaMatmul::getLine(Expr batch, Expr row) const {
  return getLhsLine(batch, min(row, rows - 1));
}

Expr MmaMatmul::getPanel(Expr batch, Expr column) const {
  Expr count = ceilDiv(columns, P::width), panel = column / P::width;
  if (columns.getConstant().value_or(1) % kernel.getColumns() != 0)
    panel = min(panel, count - 1);
  return findRhsMatrix(batch) * count + panel;
}

Expr MmaMatmul::loadActivations(ArrayRef<Expr> line, const KPosition &at,
                                bool isAligned, int64_t term) const {
  Pointer first =
      activations + (findLine(line) * lineLength + termStride * term);
  Expr k = at.get();
  if (!isAligned)
    return (first + k).load(plan.span, lineLength - k).bitcast(e.i32);
  if (!hasTail(at.length))
    return (first.aligned() + k)
        .as(e.i32)
        .load(plan.span * plan.getOperandBytes() / 4);
  Expr whole = lineLength / plan.span * plan.span;
  Expr words = (first.aligned() + min(k, whole - plan.span))
                   .as(e.i32)
                   .load(plan.span * plan.getOperandBytes() / 4);
  return lastSpan
             ? select(k < whole, words, select(equal(k, whole), lastSpan, 0))
             : select(k < whole, words, 0);
}

Exprs MmaMatmul::arrange(Expr words) const {
  if (fragments && !areShared)
    return fragments->arrange(words);
  return llvm::map_to_vector<4>(llvm::seq(words.lanes()), [&](int64_t index) {
    return words.lane(index);
  });
}

bool MmaMatmul::hasLhsBlocks() const {
  return lhsParameters && lhsParameters->blocks.cell.back() != wholeAxis;
}

Expr MmaMatmul::loadLhsScale(ArrayRef<Expr> line, const KPosition &at) const {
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

void MmaMatmul::promote(ArrayRef<Expr> accumulators,
                        ArrayRef<Parameters> scales, ArrayRef<Expr> rowScales,
                        MutableArrayRef<Expr> totals) const {
  // Where a thread's two columns have one scale, they share its products too.
  // A column that has a NaN is NaN anyway, and its scale mustn't spread that.
  Expr shared;
  if (!scales.empty() && (blockColumns == wholeAxis || blockColumns % 2 == 0))
    shared = select(isNan(scales[0].scale), scales[1].scale, scales[0].scale);
  for (int64_t i : llvm::seq<int64_t>(accumulators.size())) {
    Expr sum = accumulators[i].to(e.f32);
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

SmallVector<Parameters, 4> MmaMatmul::prepare(const Fragments &decoder,
                                              ArrayRef<Expr> stored) const {
  if (!panels->superScales)
    return decoder.prepare(stored[0], stored.size() > 1 ? stored[1] : Expr());
  Parameters flat = panels->decodeParameters(stored.drop_back(), stored.back());
  return decoder.prepare(flat.scale, flat.zero);
}

Exprs MmaMatmul::loadParameters(
    Expr block, function_ref<Expr(size_t plane, Expr line)> load) const {
  Exprs stored;
  for (auto [plane, line] : panels->findParameters(block))
    stored.push_back(load(plane, line));
  if (panels->superScales)
    stored.push_back(panels->findShift(block));
  return stored;
}
