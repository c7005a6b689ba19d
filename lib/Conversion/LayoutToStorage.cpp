//===- LayoutToStorage.cpp - Lowering layout ops, argmax and argmin -------===//

#include "StorageBuilder.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// The run-time half of `inferResultShape` and of `aligned`.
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

  Extents inferResult();
  void check(const Alignment &promise, ValueRange result);

  SmallVector<Extents, 1> sources;
  Extents indices, offsets, steps;

private:
  void requireExtent(size_t axis, StringRef of, Value actual, Value expected) {
    requireEqual(builder,
                 builder.describe("extent " + Twine(axis) + " of " + of),
                 actual, expected);
  }
  Extents checkSizes() {
    return builder.checkSizes(decomposeMixedValues(op.sizes).second);
  }
  Extents inferSlice();
  Extents inferGather();
  Extents inferConcat();

  StorageBuilder &builder;
  const LayoutOperands &op;
};

} // namespace

Extents ShapeChecker::inferSlice() {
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

Extents ShapeChecker::inferGather() {
  Extents result = indices;
  for (auto [axis, from, given] :
       llvm::enumerate(getLogicalShape(op.sources[0].getType()),
                       getLogicalShape(op.indices.getType()))) {
    if (int64_t(axis) == op.axes[0] || from == 1)
      continue;
    if (given != 1)
      requireExtent(axis, "the indices", indices[axis], sources[0][axis]);
    result[axis] = sources[0][axis];
  }
  return result;
}

Extents ShapeChecker::inferConcat() {
  Extents result = sources[0];
  for (const Extents &source : llvm::drop_begin(sources)) {
    for (auto [axis, extent, total] : llvm::enumerate(source, result)) {
      if (int64_t(axis) == op.axes[0])
        total = builder.createOrFold<arith::AddIOp>(total, extent);
      else
        requireExtent(axis, "a source", extent, total);
    }
  }
  return result;
}

Extents ShapeChecker::inferResult() {
  Extents result = sources[0];
  switch (op.kind) {
  case MoveKind::Reshape:
    result = checkSizes();
    requireEqual(builder, builder.describe("the number of elements"),
                 multiply(builder, result), multiply(builder, sources[0]));
    return result;
  case MoveKind::Expand:
    result = checkSizes();
    for (auto [axis, from, to] : llvm::enumerate(
             sources[0], ArrayRef(result).take_back(sources[0].size())))
      requireExtent(axis, "the source", unlessOne(builder, from, to), to);
    return result;
  case MoveKind::Permute:
    for (auto [extent, axis] : llvm::zip(result, op.axes))
      extent = sources[0][axis];
    return result;
  case MoveKind::Flip:
    return result;
  case MoveKind::Slice:
    return inferSlice();
  case MoveKind::Select:
    result.insert(result.erase(result.begin() + op.axes[0]), indices.begin(),
                  indices.end());
    return result;
  case MoveKind::Gather:
    return inferGather();
  case MoveKind::Concat:
    return inferConcat();
  }
  llvm_unreachable("unknown layout op");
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
  Extents result =
      builder.refine(shapes.inferResult(), movement.result, "the result");
  if (SchemeAttr scheme = getSchemeAttr(type))
    for (const Alignment &promise :
         getAlignments(movement, operands.getSchemes(), scheme.getValue()))
      shapes.check(promise, result);

  Values inputs, extents;
  for (auto [source, shape] : llvm::zip(operands.sources, shapes.sources)) {
    llvm::append_range(inputs, builder.getParts(source));
    llvm::append_range(extents, shape);
  }
  if (operands.indices)
    inputs.push_back(operands.indices);
  llvm::append_range(extents,
                     llvm::concat<Value>(shapes.indices, result, shapes.offsets,
                                         shapes.steps));
  Values outputs = builder.allocateParts(type, result);
  auto configure = [&](StorageMoveOp move) {
    move.setKind(operands.kind);
    move.setAxes(operands.axes);
    move.setAligned(operands.isAligned);
    move.setSourceTypesAttr(
        builder.getTypeArrayAttr(ValueRange(operands.sources).getTypes()));
    move.setResultType(type);
  };
  builder.replace(
      builder.emit<StorageMoveOp>(inputs, outputs, extents, configure), result);
}

void qnt::lowerSearch(Operation *op, int64_t axis) {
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
  auto configure = [&](StorageSearchOp search) {
    search.setSchemeAttr(getSchemeAttr(source.getType()));
    search.setAxis(axis);
    search.setLeast(isa<ArgminOp>(op));
  };
  builder.replace(
      builder.emit<StorageSearchOp>(inputs, builder.allocateParts(type, result),
                                    extents, configure),
      result);
}
