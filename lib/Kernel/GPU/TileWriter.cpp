//===- TileWriter.cpp - From finished sums to results ---------------------===//

#include "TileWriter.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;
using Scaling = MmaMatmul::Scaling;

ResultScales::ResultScales(const MmaMatmul &matmul, Expr batch, Expr column,
                           int64_t lanes)
    : matmul(matmul), batch(batch) {
  if (!matmul.panels)
    return;
  const PanelView &panels = *matmul.panels;
  if (matmul.scaling == Scaling::ToResults)
    stored = (panels.parameters.scales.aligned() +
              panels.findBlock(matmul.getPanel(batch, column),
                               column % P::width, matmul.e.index(0)))
                 .load(lanes);
  for (Expr global :
       {matmul.fragments->appliesGlobal() ? Expr()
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
                    ? decodeFloat(stored, getElementKind(matmul.scheme->scale))
                    : matmul.e.constant(matmul.e.f32, 1);
  for (Expr global : globals)
    scales = scales * global;
  return scales;
}

Expr ResultScales::apply(Expr accumulators, Expr columnScales,
                         Expr rowScale) const {
  if (!matmul.fragments)
    return accumulators;
  return accumulators.to(matmul.e.f32) * matmul.fragments->unit *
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
          matmul.isPaired ? 2 : 1, 8)),
      perRow(matmul.kernel.getColumns() / lanes),
      rowsAtOnce(countThreads(matmul.kernel) / perRow),
      within(thread % perRow * lanes), column(firstColumn + within),
      scales(matmul, batch, column, lanes),
      firstRowScale(scales.loadRowScale(firstRow + thread / perRow)) {}

void TileWriter::write(Pointer accumulators, int64_t parts,
                       int64_t stride) const {
  Emitter &e = matmul.e;
  int64_t tileRows = matmul.kernel.getRows();
  Expr columnScales = scales.getColumnScales();
  Expr end = select(thread < rowsAtOnce * perRow,
                    min(matmul.countRows(batch) - firstRow, tileRows), 0);
  bool isWithin =
      matmul.columns.getConstant().value_or(1) % matmul.kernel.getColumns() ==
      0;
  e.loop(thread / perRow, end, rowsAtOnce, firstRowScale,
         [&](Expr row, const Exprs &rowScale) {
           Expr next = rowsAtOnce < tileRows
                           ? scales.loadRowScale(firstRow + row + rowsAtOnce)
                           : rowScale[0];
           Pointer first = accumulators + (row * stride + within);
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
