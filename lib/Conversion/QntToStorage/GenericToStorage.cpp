//===- GenericToStorage.cpp - Lowering any linalg.generic -----------------===//

#include "BodyBuilder.h"
#include "Lowerings.h"

using namespace mlir;
using namespace mlir::qnt;

/// The loops of the `storage.map` are the results' axes, and then the
/// reductions.
void qnt::lowerGeneric(linalg::GenericOp op) {
  StorageBuilder builder(op);
  Extents own = getLoopExtents(builder, op), shape;
  Position result;
  for (AffineExpr place : op.getIndexingMapsArray().back().getResults()) {
    auto dim = dyn_cast<AffineDimExpr>(place);
    result.push_back(builder.getAffineDimExpr(shape.size()));
    shape.push_back(dim ? own[dim.getPosition()] : builder.getIndex(1));
  }
  Extents extents = shape;
  Position loops = findLoops(op, result);
  for (auto [loop, extent] : llvm::zip(loops, own)) {
    if (loop)
      continue;
    loop = builder.getAffineDimExpr(extents.size());
    extents.push_back(extent);
  }

  BodyBuilder body(builder, extents);
  Values carried, outputs;
  for (Value initial : op.getOutputs()) {
    for (auto [axis, extent, expected] :
         llvm::enumerate(getExtents(builder, initial), shape))
      requireEqual(builder,
                   builder.describe("extent " + Twine(axis) + " of outs"),
                   extent, expected);
    outputs.push_back(builder.allocate(shape, getElementTypeOrSelf(initial)));
    if (op.getNumReductionLoops() != 0)
      carried.push_back(body.addInput(
          initial, getElementTypeOrSelf(initial),
          AffineMap::get(extents.size(), 0, result, op.getContext())));
  }
  body.yield(body.compute(op, loops, own, {}, carried));
  Values results = builder.emit<StorageMapOp>(
      {body.inputs}, outputs, extents, [&](StorageMapOp map) {
        map.setReductions(op.getNumReductionLoops());
        body.moveInto(map);
      });
  for (auto [value, type] : llvm::zip(results, op.getResultTypes()))
    value = builder.castTo(type, value);
  builder.replace(results);
}
