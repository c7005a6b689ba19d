//===- Matmul.cpp - The segments and panels of a ternary matmul -----------===//

#include "qnt/Codegen/Codec/Matmul.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

Segments::Segments(Expr depth, int64_t lhsBlock, int64_t rhsBlock)
    : depth(depth) {
  std::optional<int64_t> known = depth.getConstant();
  length = getSegmentLength(lhsBlock, rhsBlock, known.value_or(dynamicExtent));
  haveOwnScales = length != wholeAxis;
  if (length > longest)
    length = haveOwnScales ? std::gcd(length, longest) : longest;
  count = ceilDiv(depth, length);
  int64_t reach = areWholeWords() ? length : length + P::wordDepth - 1;
  words = ceilDiv(min(depth, reach), P::wordDepth);
}

bool Segments::areWholeWords() const { return length % P::wordDepth == 0; }

Expr Segments::getEnd(Expr segment) const {
  return min(getBegin(segment) + length, depth);
}

Expr Segments::getFirstWord(Expr segment) const {
  return areWholeWords() ? segment * (length / P::wordDepth)
                         : getBegin(segment) / P::wordDepth;
}

Expr Segments::getEndWord(Expr segment) const {
  return ceilDiv(getEnd(segment), P::wordDepth);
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

static int64_t getRhsBlockDepth(StorageMatmulOp op) {
  int64_t rank = op.getRhsExtents().size();
  return op.getRhsSchemeAttr().getValue().getBlockExtents(
      rank)[P{op.getTransposeRhs()}.getDepthAxis(rank)];
}

Matmul::Matmul(Emitter &e, StorageMatmulOp op)
    : Product(e, op), kernel(op.getKernelAttr()), lhs(e, op),
      rhsBlockDepth(getRhsBlockDepth(op)),
      segments(depth, lhs.getBlockDepth(), rhsBlockDepth) {
  Exprs rhsExtents = getExtents(e, op.getRhsExtents());
  const Scheme &scheme = op.getRhsSchemeAttr().getValue();
  if (!op.getRhsInPanels()) {
    stored.emplace(e, op.getRhs(), scheme, rhsExtents, P{op.getTransposeRhs()});
    return;
  }
  panels = {getPointer(e, op.getRhs()[0]), getPointer(e, op.getRhs()[1]),
            ceilDiv(depth, P::wordDepth), Expr()};
  if (scheme.level != LevelKind::Tensor)
    panels->blockCount = Grid(depth, rhsBlockDepth).size();
}

Expr Matmul::getPanel(Expr batch, Expr panelInBatch) const {
  Expr count = ceilDiv(columns, P::rows);
  return linearize(e, getRhsBatch(batch), rhsBatchExtents) * count +
         min(panelInBatch, count - 1);
}

Expr Matmul::scale(Expr sums, Expr lhsScale, Expr rhsScales) const {
  if (lhsScale)
    return sums.to(e.f32) * (lhsScale * rhsScales);
  // Under a scale of zero every weight is zero, and hides its activation.
  return select(equal(rhsScales, 0), 0, sums * rhsScales);
}

void Matmul::store(Expr batch, Expr row, Expr column, Expr values) const {
  bool isWithin = columns.getConstant().value_or(1) % kernel.getColumns() == 0;
  storeColumns(batch, row, column, values,
               isWithin ? e.index(values.lanes()) : columns - column);
}
