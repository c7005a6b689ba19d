//===- Lookup.cpp - Rows of weights that are in panels --------------------===//

#include "Kernel/Codec/Panels.h"
#include "Kernels.h"

using namespace mlir;
using namespace mlir::qnt;

/// The codes of one column of a panel, at each of `k`.
static Expr gatherCodes(const PanelView &table, const PanelLayout &layout,
                        Expr row, Expr k) {
  Emitter &e = row.getEmitter();
  Pointer first = table.locateWords(row / PanelLayout::width,
                                    row % PanelLayout::width, e.index(0));
  Expr word = k / layout.kPerWord, slot = k % layout.kPerWord;
  const Field &field = layout.field;
  if (field.isSplit()) {
    Exprs stored;
    for (const PanelLayout::Piece &piece : layout.getPieces())
      stored.push_back(
          first.gather(layout.findPiece(piece, word) * PanelLayout::width));
    return ((joinPieces(layout, stored, word) >> slot.to(e.i32) * field.bits) &
            field.getMask()) -
           field.bias;
  }
  // Each form puts a whole number of codes into a byte.
  int64_t kPerByte = layout.kPerWord / 4;
  int64_t byteStride = layout.form == PanelForm::Bytes ? PanelLayout::width : 1;
  Expr bytes = first.as(e.i8).gather(word * (4 * PanelLayout::width) +
                                     slot / kPerByte * byteStride);
  slot = (slot % kPerByte).to(e.i32);
  if (layout.form == PanelForm::Base3)
    return extractCodes(bytes, slot, table.parameters.scheme);
  return ((bytes.toUnsigned(e.i32) >> slot * field.bits) & field.getMask()) -
         field.bias;
}

void qnt::generate(StorageLookupOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  const Scheme &scheme = op.getScheme().getValue();
  PanelLayout layout = op.getLayout().getValue(scheme);
  Exprs extents = getExtents(e, op.getExtents());
  PanelView table(e, op.getSource(), scheme,
                  getExtents(e, op.getSourceExtents()), layout);
  ValueCodec values(e, scheme);
  Pointer indices = getPointer(e, op.getIndices()),
          isBad = getPointer(e, op.getIsBad());
  Exprs shape = {product(e, ArrayRef(extents).drop_back()), extents.back()};
  FloatView result(e, op.getOutputs().front(), shape);
  int64_t kPerBlock = getBlockExtent(scheme, 0);
  schedule.forEachRun(shape, {1, 16}, [&](const Run &run) {
    e.when(equal(isBad.load(), 0), [&] {
      Expr row = (indices + run.position[0]).load().to(e.i64);
      Expr k = min(run.getColumn() + e.iota(run.lanes).to(e.i64), shape[1] - 1);
      Expr blocks = k / kPerBlock;
      SmallVector<PanelView::Lines, 2> planes = table.getParameterPlanes();
      Exprs stored;
      for (auto [plane, line] : table.findParameters(blocks))
        stored.push_back(planes[plane]
                             .locate(row / PanelLayout::width,
                                     row % PanelLayout::width, e.index(0))
                             .gather(line * PanelLayout::width));
      Parameters parameters =
          table.decodeParameters(stored, table.findShift(blocks));
      result.store(
          run, values.decode(gatherCodes(table, layout, row, k), parameters));
    });
  });
}
