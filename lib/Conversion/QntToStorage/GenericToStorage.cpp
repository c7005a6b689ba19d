//===- GenericToStorage.cpp - Lowering any linalg.generic -----------------===//

#include "Dialect/Host/Scalars.h"
#include "Lowerings.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// Builds a `storage.map`, whose loops are the results' axes and then the
/// reductions.
class GenericLowering {
public:
  explicit GenericLowering(linalg::GenericOp op)
      : op(op), outer(op), inner(op.getLoc(), op.getContext()),
        block(new Block()) {
    region.push_back(block);
    inner.setInsertionPointToStart(block);
  }

  void run();

private:
  void findLoops();
  Value addInput(Value value, Type element, AffineMap map);
  /// A scalar from outside, in the body.
  Value import(Value scalar);
  Value read(Value tensor, ValueRange position, bool isLenient);
  Value getElement(OpOperand &operand);
  Value getIndex(unsigned loop) {
    return StorageIndexOp::create(inner, inner.getIndexType(),
                                  toNewLoops.getDimPosition(loop));
  }
  AffineMap getScalarMap() {
    return AffineMap::get(extents.size(), 0, op.getContext());
  }

  linalg::GenericOp op;
  StorageBuilder outer;
  ImplicitLocOpBuilder inner;
  Region region;
  Block *block;
  /// From the new loops to the op's own.
  AffineMap toNewLoops;
  Extents extents;
  Values inputs;
  SmallVector<AffineMap> maps;
  IRMapping mapping;
};

} // namespace

void GenericLowering::findLoops() {
  SmallVector<AffineExpr> places(op.getNumLoops());
  auto addLoop = [&](unsigned loop, Value extent) {
    places[loop] = outer.getAffineDimExpr(extents.size());
    extents.push_back(extent);
  };
  for (auto [result, extent] :
       llvm::zip(op.getIndexingMapsArray().back().getResults(),
                 getExtents(outer, op.getOutputs()[0]))) {
    if (auto dim = dyn_cast<AffineDimExpr>(result)) {
      addLoop(dim.getPosition(), extent);
      continue;
    }
    extents.push_back(outer.getIndex(1));
    requireEqual(outer,
                 outer.describe("an extent of the result that no loop indexes"),
                 extent, extents.back());
  }
  // The verifier sees to it that each loop is an axis of some operand.
  // Upstream's own search skips the maps that also hold a constant or a sum.
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    for (OpOperand &operand : op->getOpOperands())
      if (std::optional<unsigned> axis =
              op.getMatchingIndexingMap(&operand).getResultPosition(
                  outer.getAffineDimExpr(loop));
          axis && !places[loop])
        addLoop(loop, getExtents(outer, operand.get())[*axis]);
  toNewLoops = AffineMap::get(extents.size(), 0, places, op.getContext());
}

Value GenericLowering::addInput(Value value, Type element, AffineMap map) {
  inputs.push_back(value);
  maps.push_back(map);
  return block->addArgument(element, value.getLoc());
}

Value GenericLowering::import(Value scalar) {
  if (Value known = mapping.lookupOrNull(scalar))
    return known;
  auto constant = scalar.getDefiningOp<arith::ConstantOp>();
  Value copy = constant ? inner.clone(*constant)->getResult(0)
                        : addInput(toPassed(outer, scalar), scalar.getType(),
                                   getScalarMap());
  mapping.map(scalar, copy);
  return copy;
}

Value GenericLowering::read(Value tensor, ValueRange position, bool isLenient) {
  Type element = getElementTypeOrSelf(tensor);
  Value input = mapping.lookupOrNull(tensor);
  if (!input)
    mapping.map(tensor, input = addInput(tensor, element, getScalarMap()));
  Value offset = arith::ConstantIndexOp::create(inner, 0);
  Value exists = arith::ConstantIntOp::create(inner, 1, 1);
  for (auto [at, size] : llvm::zip(position, getExtents(outer, tensor))) {
    Value extent = import(size);
    if (!isLenient)
      StorageCheckOp::create(inner, at, extent);
    exists = inner.createOrFold<arith::AndIOp>(
        exists, inner.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, at,
                                                  extent));
    offset = inner.createOrFold<arith::AddIOp>(
        inner.createOrFold<arith::MulIOp>(offset, extent), at);
  }
  return StorageReadOp::create(inner, element, input, offset, exists);
}

Value GenericLowering::getElement(OpOperand &operand) {
  Value tensor = operand.get();
  if (!isa<TensorType>(tensor.getType()))
    return import(tensor);
  AffineMap map = op.getMatchingIndexingMap(&operand).compose(toNewLoops);
  bool isRegular = map.isProjectedPermutation(/*allowZeroInResults=*/true);
  for (auto [axis, extent, place] :
       llvm::enumerate(getExtents(outer, tensor), map.getResults())) {
    if (auto dim = dyn_cast<AffineDimExpr>(place))
      requireEqual(outer,
                   outer.describe("extent " + Twine(axis) +
                                  " of an elementwise operand"),
                   extent, extents[dim.getPosition()]);
    else
      isRegular &= op.isDpsInit(&operand) || isConstantIntValue(extent, 1);
  }
  if (isRegular)
    return addInput(tensor, getElementTypeOrSelf(tensor), map);
  Values loops, position;
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    loops.push_back(getIndex(loop));
  for (AffineExpr place : op.getMatchingIndexingMap(&operand).getResults())
    position.push_back(
        affine::expandAffineExpr(inner, op.getLoc(), place, loops, {}));
  return read(tensor, position, /*isLenient=*/false);
}

void GenericLowering::run() {
  findLoops();
  unsigned reductions = op.getNumReductionLoops();
  auto addOperand = [&](OpOperand &operand, bool isCarried) {
    Value element = op.getMatchingBlockArgument(&operand);
    if (isCarried || !element.use_empty())
      mapping.map(element, getElement(operand));
  };
  for (OpOperand &initial : op.getDpsInitsMutable())
    addOperand(initial, reductions > 0);
  for (OpOperand *input : op.getDpsInputOperands())
    addOperand(*input, false);

  for (Operation &original : *op.getBody()) {
    inner.setLoc(original.getLoc());
    auto extract = dyn_cast<tensor::ExtractOp>(original);
    Values operands = llvm::map_to_vector<4>(
        original.getOperands().drop_front(extract ? 1 : 0),
        [&](Value operand) { return import(operand); });
    if (extract)
      mapping.map(extract.getResult(),
                  read(extract.getTensor(), operands,
                       extract->hasAttr(QntDialect::lenientAttrName)));
    else if (auto index = dyn_cast<linalg::IndexOp>(original))
      mapping.map(index.getResult(), getIndex(index.getDim()));
    else if (isa<linalg::YieldOp>(original))
      StorageYieldOp::create(inner, operands);
    else
      inner.clone(original, mapping);
  }

  Values outputs;
  for (Type type : op.getResultTypes())
    outputs.push_back(outer.allocate(ArrayRef(extents).drop_back(reductions),
                                     getElementTypeOrSelf(type)));
  Values results = outer.emit<StorageMapOp>(
      {inputs}, outputs, extents, [&](StorageMapOp map) {
        map.setMapsAttr(outer.getAffineMapArrayAttr(maps));
        map.setReductions(reductions);
        map.getBody().takeBody(region);
      });
  for (auto [result, type] : llvm::zip(results, op.getResultTypes()))
    result = outer.castTo(type, result);
  outer.replace(results);
}

void qnt::lowerGeneric(Operation *op) {
  GenericLowering(cast<linalg::GenericOp>(op)).run();
}
