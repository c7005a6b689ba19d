//===- LayoutToStorage.cpp - Lowering layout ops, argmax and argmin -------===//

#include "Format/ShapeRules.h"
#include "Lowerings.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// Checks at run time what the verifier could not, and what `aligned` promises.
class ShapeChecker {
public:
  ShapeChecker(StorageBuilder &builder, const LayoutOperands &op)
      : offsets(builder.getValues(op.offsets)),
        steps(builder.getValues(op.steps)), builder(builder), op(op) {
    for (Value source : op.sources)
      sources.push_back(getExtents(builder, source));
    if (op.indices)
      indices = getExtents(builder, op.indices);
  }

  Extents inferResult(const Movement &movement);
  void check(const Alignment &promise, ValueRange result);

  SmallVector<Extents, 1> sources;
  Extents indices, offsets, steps;

private:
  Extents checkSlice();

  StorageBuilder &builder;
  const LayoutOperands &op;
};

} // namespace

Extents ShapeChecker::checkSlice() {
  Extents result = builder.getValues(op.sizes);
  for (auto [axis, offset, size, step, extent] :
       llvm::enumerate(offsets, result, steps, sources[0])) {
    std::string subject = builder.describe("axis " + Twine(axis));
    require(builder, subject + ": the step must not be",
            arith::CmpIPredicate::ne, step, builder.getIndex(0));
    requireWithin(builder, subject, offset, size, step, extent);
  }
  return result;
}

Extents ShapeChecker::inferResult(const Movement &movement) {
  Extents sizes;
  if (op.kind == MoveKind::Slice)
    sizes = checkSlice();
  else if (op.kind == MoveKind::Reshape || op.kind == MoveKind::Expand)
    sizes = builder.checkSizes(decomposeMixedValues(op.sizes).second);
  if (op.kind == MoveKind::Reshape)
    requireEqual(builder, builder.describe("the number of elements"),
                 multiply(builder, sizes), multiply(builder, sources[0]));
  ValueAlgebra algebra{builder, builder.describe("")};
  return getMovedShape<Extents>(movement, sources, indices, sizes, algebra);
}

void ShapeChecker::check(const Alignment &promise, ValueRange result) {
  Value number = promise.of == Alignment::Of::Offset ? offsets[promise.axis]
                 : promise.of == Alignment::Of::ResultExtent
                     ? result[promise.axis]
                     : sources[promise.source][promise.axis];
  requireMultiple(builder,
                  builder.describe("is aligned, so " + promise.describe()),
                  builder.createOrFold<arith::AddIOp>(
                      number, builder.getIndex(promise.bias)),
                  promise.multiple);
}

void qnt::lowerLayoutOp(Operation *op, const LayoutOperands &operands) {
  StorageBuilder builder(op);
  Type type = op->getResult(0).getType();
  Movement movement = cantFail(operands.getMovement(type));
  ShapeChecker shapes(builder, operands);
  Extents result = builder.refine(shapes.inferResult(movement), movement.result,
                                  "the result");
  if (SchemeAttr scheme = getSchemeAttr(type))
    for (const Alignment &promise :
         getAlignments(movement, operands.getSchemes(), scheme.getValue()))
      shapes.check(promise, result);

  Values inputs, extents;
  for (auto [source, shape] : llvm::zip(operands.sources, shapes.sources)) {
    llvm::append_range(inputs, builder.getParts(source));
    llvm::append_range(extents, shape);
  }
  Values outputs = builder.allocateParts(type, result);
  auto configure = [&](StorageMoveOp move) {
    move.setKind(operands.kind);
    move.setAxes(operands.axes);
    move.setAligned(operands.isAligned);
    move.setSourceTypesAttr(
        builder.getTypeArrayAttr(ValueRange(operands.sources).getTypes()));
    move.setResultType(type);
  };
  builder.replace(builder.emit<StorageMoveOp>(
                      {inputs, ifPresent(operands.indices), extents,
                       shapes.indices, shapes.offsets, shapes.steps},
                      outputs, result, configure),
                  result);
}

void qnt::lowerArgExtreme(Operation *op, int64_t axis) {
  StorageBuilder builder(op);
  Value source = op->getOperand(0);
  Type type = op->getResult(0).getType();
  Extents extents = getExtents(builder, source), result = extents;
  result[axis] = builder.getIndex(1);
  std::string subject =
      builder.describe("extent " + Twine(axis) + " of the source");
  require(builder, subject + " must be at least", arith::CmpIPredicate::sge,
          extents[axis], result[axis]);
  if (getElementKind(type) == ElementKind::I32)
    require(builder, subject + " must be at most", arith::CmpIPredicate::sle,
            extents[axis], builder.getIndex(INT32_MAX));
  result = builder.refine(result, getLogicalShape(type), "the result");
  Values inputs = builder.getParts(source);
  auto configure = [&](StorageArgExtremeOp search) {
    search.setSchemeAttr(getSchemeAttr(source.getType()));
    search.setAxis(axis);
    search.setLeast(isa<ArgminOp>(op));
  };
  builder.replace(
      builder.emit<StorageArgExtremeOp>(
          {inputs}, builder.allocateParts(type, result), extents, configure),
      result);
}
