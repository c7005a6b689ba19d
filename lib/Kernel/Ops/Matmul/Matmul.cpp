//===- Matmul.cpp - The segments and panels of a matmul -------------------===//

#include "Matmul.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

Segments::Segments(Expr sizeK, int64_t lhsBlock, int64_t rhsBlock,
                   const PanelLayout &layout)
    : sizeK(sizeK), kPerWord(layout.kPerWord), kPerStep(layout.kPerStep) {
  // Keeps every integer sum within `i32`.
  bool isTernary = layout.field.bias == 1;
  int64_t longest = isTernary ? kPerWord << 18 : 1 << 15;
  std::optional<int64_t> known = sizeK.getConstant();
  length = getSegmentLength(lhsBlock, rhsBlock, known.value_or(dynamicExtent));
  haveOwnScales = length != wholeAxis;
  if (length > longest)
    length = haveOwnScales ? std::gcd(length, longest) : longest;
  count = ceilDiv(sizeK, length);
  int64_t reach = areWholeWords() ? length : length + kPerWord - 1;
  words = kPerStep % length == 0 && areWholeWords()
              ? sizeK.getEmitter().index(length / kPerWord)
              : ceilDiv(min(sizeK, reach), kPerWord);
}

bool Segments::areWholeWords() const { return length % kPerWord == 0; }

Expr Segments::getEnd(Expr segment) const {
  return min(getBegin(segment) + length, sizeK);
}

Expr Segments::getFirstWord(Expr segment) const {
  return areWholeWords() ? segment * (length / kPerWord)
                         : getBegin(segment) / kPerWord;
}

Expr Segments::getEndWord(Expr segment) const {
  return ceilDiv(getEnd(segment), kPerWord);
}

Expr Segments::countWords(Expr segment) const {
  bool areAllWhole =
      kPerStep % length == 0 || sizeK.getConstant().value_or(1) % length == 0;
  if (areAllWhole && areWholeWords())
    return sizeK.getEmitter().index(length / kPerWord);
  return getEndWord(segment) - getFirstWord(segment);
}

Expr Segments::getBlock(Expr segment, int64_t block) const {
  if (block == wholeAxis || !haveOwnScales)
    return segment * 0;
  return block % length == 0 ? segment / (block / length)
                             : getBegin(segment) / block;
}

Expr Segments::mask(Expr values, const Run &run, Expr segment) const {
  if (length % run.lanes == 0)
    return run.fillTail(values, 0);
  Emitter &e = values.getEmitter();
  Expr inside = e.firstLanes(run.lanes, getEnd(segment) - run.getColumn()) &
                ~e.firstLanes(run.lanes, getBegin(segment) - run.getColumn());
  return select(inside, values, 0);
}

Matmul::Matmul(Emitter &e, StorageMatmulOp op, KernelAttr kernel)
    : Product(e, op), kernel(kernel), lhs(e, op),
      rhsScheme(op.getRhsSchemeAttr().getValue()),
      layout(op.getRhsLayoutAttr() ? op.getRhsLayoutAttr().getValue(rhsScheme)
                                   : P(rhsScheme, op.getTransposeRhs())),
      panels(e, op.getRhs(), rhsScheme, getExtents(e, op.getRhsExtents()),
             layout),
      kPerRhsBlock(getBlockExtent(rhsScheme, !layout.kIsLast)),
      segments(sizeK, lhs.getKPerBlock(), kPerRhsBlock, layout) {
  if (!op.getRhsLayoutAttr())
    stored.emplace(e, op.getRhs(), rhsScheme, getExtents(e, op.getRhsExtents()),
                   layout);
}

Expr Matmul::getPanel(Expr batch, Expr panelInBatch) const {
  Expr count = ceilDiv(columns, P::width);
  return findRhsMatrix(batch) * count + min(panelInBatch, count - 1);
}

int64_t Matmul::countSegmentsScaledTogether() const {
  // Under wider scales, such a sum could leave the range of `f32`.
  ScaleKind outer = rhsScheme.hasSuperBlocks() || rhsScheme.hasGlobal()
                        ? rhsScheme.globalScale
                        : rhsScheme.scale;
  int64_t block = lhs.getKPerBlock();
  if (!lhs.areIntegers() || !segments.haveOwnScales || rhsScheme.isTernary() ||
      outer != ScaleKind::F16)
    return 1;
  return block == wholeAxis ? block
                            : std::max<int64_t>(block / segments.length, 1);
}

Expr Matmul::addScaled(Expr total, Expr sums, Expr lhsScale,
                       Expr rhsScales) const {
  sums = sums.to(e.f32);
  // Under a scale of zero every weight is zero, and hides its activation.
  if (!lhsScale && rhsScheme.isTernary())
    sums = select(equal(rhsScales, 0), 0, sums);
  return multiplyAdd(sums, lhsScale ? lhsScale * rhsScales : rhsScales, total);
}

void Matmul::store(Expr batch, Expr row, Expr column, Expr values) const {
  bool isWithin = columns.getConstant().value_or(1) %
                      std::max<int64_t>(kernel.getColumns(), P::width) ==
                  0;
  storeColumns(batch, row, column, values,
               isWithin ? e.index(values.lanes()) : columns - column);
}
