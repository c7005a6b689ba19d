//===- Problem.cpp - What the choice of a matmul kernel depends on --------===//

#include "Problem.h"

#include "Routes.h"

using namespace mlir;
using namespace mlir::qnt;

static ElementKind getFloatKind(Value side) {
  return getElementKind(side.getType()).value_or(ElementKind::F32);
}

MatmulProblem::MatmulProblem(MatmulOpInterface op)
    : lhs(getSchemeOrNull(flatten(getSchemeAttr(op.getLhs().getType())))),
      rhs(getSchemeOrNull(getSchemeAttr(op.getRhs().getType()))),
      lhsElement(getFloatKind(op.getLhs())),
      rhsElement(getFloatKind(op.getRhs())), kIsLast(op.getTransposeRhs()) {
  if (LayoutAttr given = getLayoutAttr(op.getRhs().getType()))
    layout = given.getValue(*rhs);
  else if (rhs && !findWhyNoPanels(*rhs, kIsLast).empty())
    rhs = getSchemeOrNull(flatten(getSchemeAttr(op.getRhs().getType())));
  setShapes(getLogicalShape(op.getLhs().getType()),
            getLogicalShape(op.getRhs().getType()));
  if (op.getExperts())
    setRoutes(getLogicalShape(op.getExperts().getType()),
              getLogicalShape(op.getRhs().getType())[0]);
  isLhsMadeHere = op.getLhs().getDefiningOp();
  auto quantize = op.getLhs().getDefiningOp<QuantizeOp>();
  if (quantize && quantize.getType().getScheme().hasSuperBlocks())
    return;
  isLhsQuantizedHere = bool(quantize);
  if (quantize && !quantize.getScales())
    lhsCalibration = quantize.getRecipe().calibration;
}

MatmulProblem::MatmulProblem(StorageMatmulOp op)
    : lhs(getSchemeOrNull(op.getLhsSchemeAttr())),
      rhs(getSchemeOrNull(op.getRhsSchemeAttr())),
      lhsElement(
          getElementKind(op.getLhsElementType()).value_or(ElementKind::F32)),
      rhsElement(getFloatKind(op.getRhs().front())),
      kIsLast(op.getTransposeRhs()), isLhsQuantizedHere(op.getQuantizeLhs()) {
  if (LayoutAttr given = op.getRhsLayoutAttr())
    layout = given.getValue(*rhs);
  setShapes(getKnownShape(op.getLhsExtents()),
            getKnownShape(op.getRhsExtents()));
  if (op.getExperts())
    setRoutes(getKnownShape(op.getExtents()),
              getKnownShape(op.getRhsExtents())[0]);
  if (isLhsQuantizedHere && op.getLhsParameters().empty())
    lhsCalibration = op.getRecipe().calibration;
}

void MatmulProblem::setShapes(ArrayRef<int64_t> left, ArrayRef<int64_t> right) {
  MatrixAxes axes{kIsLast};
  auto rank = int64_t(right.size());
  int64_t allRows = countElements(left.drop_back()).value_or(dynamicExtent);
  hasRhsBatches = rank > 2;
  rows = rank > 2 ? left[left.size() - 2] : allRows;
  columns = right[axes.getNAxis(rank)];
  sizeK =
      left.back() != dynamicExtent ? left.back() : right[axes.getKAxis(rank)];
}

void MatmulProblem::setRoutes(ArrayRef<int64_t> result, int64_t allExperts) {
  constexpr int64_t usualExperts = 8;
  std::optional<int64_t> slots = countElements(result.take_front(2));
  rows = dynamicExtent;
  experts = allExperts > 0 ? allExperts : usualExperts;
  if (!slots || allExperts <= 0)
    return;
  rows = estimateRoutedRows(result[0], result[1], allExperts);
  experts = std::clamp<int64_t>(*slots, 1, allExperts);
}

int64_t MatmulProblem::getSegment() const {
  return getSegmentLength(hasIntegerLhs() ? getBlockExtent(*lhs, 0) : wholeAxis,
                          rhs ? getBlockExtent(*rhs, !kIsLast) : wholeAxis,
                          sizeK);
}
