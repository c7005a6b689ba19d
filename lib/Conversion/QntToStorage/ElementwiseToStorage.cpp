//===- ElementwiseToStorage.cpp - Lowering the epilogue of a matmul -------===//

#include "Dialect/Host/Scalars.h"
#include "Lowerings.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qnt;

static ArrayRef<ElementwiseOp::Input> getUnfused(const ElementwiseOp &op) {
  return ArrayRef(op.inputs).drop_front();
}

Values qnt::getBodyInputs(StorageBuilder &builder, const ElementwiseOp &op,
                          ValueRange extents) {
  Values inputs;
  for (const ElementwiseOp::Input &input : getUnfused(op)) {
    if (!isa<TensorType>(input.value.getType())) {
      inputs.push_back(toPassed(builder, input.value));
      continue;
    }
    inputs.push_back(input.value);
    for (auto [axis, extent, place] : llvm::enumerate(
             getExtents(builder, input.value), input.map.getResults())) {
      auto dim = dyn_cast<AffineDimExpr>(place);
      requireEqual(builder,
                   builder.describe("extent " + Twine(axis) +
                                    " of an elementwise operand"),
                   extent,
                   dim ? extents[dim.getPosition()] : builder.getIndex(1));
    }
  }
  return inputs;
}

void qnt::addBody(Operation *storage, const ElementwiseOp &op) {
  OpBuilder builder(storage);
  SmallVector<AffineMap> maps = llvm::map_to_vector(
      getUnfused(op), [](const ElementwiseOp::Input &in) { return in.map; });
  storage->setAttr("maps", builder.getAffineMapArrayAttr(maps));
  Block *body = builder.createBlock(&storage->getRegion(0));
  IRMapping mapping;
  for (const ElementwiseOp::Input &input : op.inputs)
    mapping.map(input.element, body->addArgument(input.element.getType(),
                                                 input.element.getLoc()));
  for (Operation &inner : *op.body) {
    for (Value operand : inner.getOperands())
      if (!mapping.contains(operand))
        builder.clone(*operand.getDefiningOp(), mapping);
    if (&inner != op.body->getTerminator())
      builder.clone(inner, mapping);
    else
      StorageYieldOp::create(builder, inner.getLoc(),
                             mapping.lookup(inner.getOperand(0)));
  }
}
