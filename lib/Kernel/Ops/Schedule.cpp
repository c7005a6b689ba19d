//===- Schedule.cpp - Loop nests that serve every machine -----------------===//

#include "Schedule.h"

#include "Dialect/Storage/StorageOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

int64_t Schedule::chooseRunLanes(Expr lineLength, int64_t unitWidth) const {
  int64_t lanes = getRunLanes();
  if (std::optional<int64_t> known = lineLength.getConstant())
    lanes = std::min<int64_t>(lanes,
                              llvm::PowerOf2Ceil(std::max<int64_t>(*known, 1)));
  // A thread that has no vectors would run out of registers.
  if (!llvm::isPowerOf2_64(unitWidth) && e.target.lanes == 1)
    lanes = std::max<int64_t>(lanes / 4, 1);
  return std::lcm(lanes, unitWidth);
}

void Schedule::forEachWidth(Expr lineLength,
                            function_ref<void(int64_t)> kernel) {
  constexpr int64_t narrow = 8;
  int64_t wide = chooseRunLanes(lineLength, 1);
  if (lineLength.getConstant() || e.target.lanes < narrow)
    return kernel(wide);
  e.when(lineLength <= narrow, [&] { kernel(narrow); }, [&] { kernel(wide); });
}

void Schedule::forEachPlainRun(ArrayRef<Expr> extents, int64_t unitWidth,
                               function_ref<void(const Run &)> body) {
  Shape cell(extents.size(), 1);
  cell.back() = chooseRunLanes(extents.back(), unitWidth);
  forEachRun(extents, cell, [&](const Run &run) { run.forEachPart(body); });
}

void Schedule::fillCodes(const CodeView &codes,
                         function_ref<Expr(const Run &)> getCodes,
                         int64_t runMultiple) {
  Shape cell = codes.unitExtents;
  cell.back() = chooseRunLanes(codes.units.extents.back(),
                               std::lcm(codes.getUnitWidth(), runMultiple));
  forEachRun(codes.units.extents, cell,
             [&](const Run &run) { codes.store(run, getCodes); });
}

void Schedule::once(function_ref<void()> body) {
  forEachItem(e.index(1), e.index(1), 1, [&](Expr, const Team &) { body(); });
}

Value Schedule::allocateBuffer(Type element, Operand count) {
  Value size = e.index(count).to(e.getIndexType()).get();
  return memref::AllocOp::create(e, MemRefType::get(dynamicExtent, element),
                                 size);
}

Pointer Schedule::allocate(Type element, Operand count) {
  return getPointer(e, allocateBuffer(element, count)).aligned();
}

Pointer Schedule::allocateLocal(Type element, int64_t count) {
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToStart(kernelBody);
  Value size = e.index(count).get();
  return {e.wrap(LLVM::AllocaOp::create(e, e.getType<LLVM::LLVMPointerType>(),
                                        element, size, /*alignment=*/64)),
          element};
}

Pointer Schedule::getFaultIn(int64_t memory) {
  auto call = HostFaultOp::create(e, e.getType<LLVM::LLVMPointerType>(),
                                  e.index(memory).get());
  return {e.wrap(call.getResult()), e.i64};
}
