//===- Schedule.cpp - Loop nests that serve every machine -----------------===//

#include "qnt/Codegen/Codec/Schedule.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

int64_t Schedule::chooseRunLanes(Expr lineLength, int64_t unitWidth) const {
  int64_t lanes = getRunLanes();
  if (std::optional<int64_t> known = lineLength.getConstant())
    lanes = std::min<int64_t>(lanes,
                              llvm::PowerOf2Ceil(std::max<int64_t>(*known, 1)));
  // Units of five values come in a power of two too.
  if (!llvm::isPowerOf2_64(unitWidth))
    lanes = std::max<int64_t>(lanes / 4, 1);
  return std::lcm(lanes, unitWidth);
}

void Schedule::forEachPlainRun(ArrayRef<Expr> extents, int64_t unitWidth,
                               function_ref<void(const Run &)> body) {
  Shape cell(extents.size(), 1);
  cell.back() = chooseRunLanes(extents.back(), unitWidth);
  forEachRun(extents, cell, body);
}

void Schedule::fillCodes(const CodeView &codes,
                         function_ref<Expr(const Run &)> getCodes,
                         int64_t readWidth) {
  Shape cell = codes.unitExtents;
  cell.back() = chooseRunLanes(codes.units.extents.back(),
                               std::lcm(codes.getUnitWidth(), readWidth));
  forEachRun(codes.units.extents, cell,
             [&](const Run &run) { codes.store(run, getCodes); });
}

void Schedule::once(function_ref<void()> body) {
  forEachItem(e.index(1), e.index(1), 1, [&](Expr, const Team &) { body(); });
}

Pointer Schedule::allocate(Type element, Operand count) {
  Value size = e.index(count).to(e.getIndexType()).get();
  return getPointer(e, memref::AllocOp::create(
                           e, MemRefType::get(dynamicExtent, element), size))
      .aligned();
}
