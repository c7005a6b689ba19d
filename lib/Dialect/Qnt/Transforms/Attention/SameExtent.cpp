//===- SameExtent.cpp - Proving that two extents are equal ----------------===//

#include "SameExtent.h"
#include "Dialect/Qnt/IR/Layout.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// Extents that are all equal: axes of tensors, and `index` values as axis 0.
struct EqualExtents {
  void add(Value value, size_t axis = 0, int depth = 0);
  void addFrom(Operation *op, size_t axis, int depth);

  DenseSet<std::pair<Value, size_t>> all;
};
} // namespace

void EqualExtents::add(Value value, size_t axis, int depth) {
  // A layer's worth, which keeps a whole model's search linear.
  constexpr int deepest = 48;
  Operation *op = value.getDefiningOp();
  if (!all.insert({value, axis}).second || !op || depth == deepest)
    return;
  if (auto dim = dyn_cast<tensor::DimOp>(op); dim && dim.getConstantIndex())
    add(dim.getSource(), *dim.getConstantIndex(), depth + 1);
  else if (auto own = dyn_cast<DimOp>(op))
    add(own.getSource(), own.getAxis(), depth + 1);
  else if (!value.getType().isIndex() && op->getNumResults() == 1)
    addFrom(op, axis, depth + 1);
}

void EqualExtents::addFrom(Operation *op, size_t axis, int depth) {
  auto getRank = [](Value tensor) {
    return getLogicalShape(tensor.getType()).size();
  };
  auto addSize = [&](OpFoldResult size) {
    if (auto value = dyn_cast<Value>(size))
      add(value, 0, depth);
  };
  size_t rank = getRank(op->getResult(0));
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    AffineExpr loop = generic.getIndexingMapsArray().back().getResult(axis);
    for (OpOperand &operand : op->getOpOperands())
      if (auto own =
              generic.getMatchingIndexingMap(&operand).getResultPosition(loop);
          own && isa<AffineDimExpr>(loop))
        add(operand.get(), *own, depth);
  } else if (auto matmul = dyn_cast<MatmulOpInterface>(op)) {
    if (axis + 1 == rank)
      add(matmul.getRhs(),
          getRank(matmul.getRhs()) - 1 - matmul.getTransposeRhs(), depth);
    else if (matmul.getExperts())
      add(matmul.getExperts(), axis, depth);
    else if (axis + 2 == rank)
      add(matmul.getLhs(), getRank(matmul.getLhs()) - 2, depth);
  } else if (auto permute = dyn_cast<PermuteOp>(op)) {
    add(permute.getSource(), permute.getAxes()[axis], depth);
  } else if (auto empty = dyn_cast<tensor::EmptyOp>(op)) {
    addSize(empty.getMixedSizes()[axis]);
  } else if (isa<tensor::CastOp, CastOp, DequantizeOp, UpdateOp>(op)) {
    add(op->getOperand(0), axis, depth);
  } else if (auto layout = LayoutOperands::of(op);
             layout && !layout->sizes.empty()) {
    addSize(layout->sizes[axis]);
  }
}

bool qnt::haveSameExtent(Value a, size_t axisOfA, Value b, size_t axisOfB) {
  int64_t known = getLogicalShape(a.getType())[axisOfA];
  if (known != getLogicalShape(b.getType())[axisOfB])
    return false;
  if (known != dynamicExtent)
    return true;
  EqualExtents first, second;
  first.add(a, axisOfA);
  second.add(b, axisOfB);
  return llvm::any_of(first.all,
                      [&](auto extent) { return second.all.contains(extent); });
}
