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

  /// Gives the extents of a result of this type.
  Extents checkAll(Type type);

  SmallVector<Extents, 1> sources;
  Extents indices, offsets, steps;

private:
  Extents checkSlice();
  Extents inferResult(const Movement &movement);
  void check(const Alignment &promise, ValueRange result);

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

Extents ShapeChecker::checkAll(Type type) {
  Movement movement = cantFail(op.getMovement(type));
  Extents result =
      builder.refine(inferResult(movement), movement.result, "the result");
  if (SchemeAttr scheme = getSchemeAttr(type))
    for (const Alignment &promise :
         getAlignments(movement, op.getSchemes(), scheme.getValue()))
      check(promise, result);
  return result;
}

Extents qnt::checkLayoutOp(Operation *op) {
  StorageBuilder builder(op);
  std::optional<LayoutOperands> operands = LayoutOperands::of(op);
  assert(operands && "expected a layout op");
  return ShapeChecker(builder, *operands).checkAll(op->getResult(0).getType());
}

/// Whether the result goes straight into an output, and no kernel could have
/// written it there. Our threads copy it faster than the runtime would.
static bool onlyCopiesToOutput(Operation *op) {
  auto isOutput = [](Operation *user) {
    if (isa<DisassembleOp>(user) && !user->use_empty())
      user = *user->user_begin();
    return isa<bufferization::MaterializeInDestinationOp>(user);
  };
  return llvm::any_of(op->getUsers(), isOutput) &&
         (isa<SliceOp>(op) ||
          isa_and_present<bufferization::ToTensorOp, AssembleOp>(
              op->getOperand(0).getDefiningOp()));
}

static void replaceByView(StorageBuilder &builder, Operation *op,
                          const ShapeChecker &shapes, ValueRange result) {
  Type type = op->getResult(0).getType();
  Values planes = builder.getParts(op->getOperand(0));
  for (auto [plane, part] : llvm::zip(planes, getStorageParts(type))) {
    if (getSchemeAttr(type) && part.extents.empty())
      continue;
    Value offset = builder.getIndex(0);
    for (auto [at, extent] :
         llvm::zip(shapes.offsets, getExtents(builder, plane)))
      offset = builder.createOrFold<arith::AddIOp>(
          builder.createOrFold<arith::MulIOp>(offset, extent), at);
    Extents extents = getExtents(builder, part, result);
    Shape shape = getKnownShape(extents);
    plane = ViewOp::create(
        builder, RankedTensorType::get(shape, getElementTypeOrSelf(plane)),
        plane, offset, getDynamic(shape, extents));
  }
  builder.replace(planes, result);
}

void qnt::lowerLayoutOp(Operation *op, const LayoutOperands &operands,
                        bool makesViews) {
  StorageBuilder builder(op);
  Type type = op->getResult(0).getType();
  ShapeChecker shapes(builder, operands);
  Extents result = shapes.checkAll(type);
  if (makesViews && isView(op) && !onlyCopiesToOutput(op))
    return replaceByView(builder, op, shapes, result);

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

Value qnt::checkIndices(StorageBuilder &builder, Value indices,
                        ValueRange limits, qnt_rt_subject subject) {
  return builder.emit<StorageCheckIndicesOp>(
      {indices, limits}, builder.allocate(ValueRange(), builder.getI32Type()),
      getExtents(builder, indices),
      [&](StorageCheckIndicesOp check) { check.setSubject(subject); })[0];
}

void qnt::lowerLookup(LookupOp op) {
  StorageBuilder builder(op);
  QuantizedTensorType type = op.getTable().getType();
  Extents table = getExtents(builder, op.getTable());
  Extents result = getExtents(builder, op.getIndices());
  result.push_back(table[1]);
  result = builder.refine(result, op.getType().getShape(), "the result");
  Value isBad = checkIndices(builder, op.getIndices(), table[0], QNT_RT_INDEX);
  Values planes = builder.getParts(op.getTable());
  Value output = builder.allocate(result, op.getType().getElementType());
  auto configure = [&](StorageLookupOp lookup) {
    lookup.setSchemeAttr(type.getSchemeAttr());
    lookup.setLayoutAttr(type.getLayoutAttr());
  };
  builder.replace(
      builder.emit<StorageLookupOp>({planes, op.getIndices(), isBad, table},
                                    output, result, configure),
      result);
}
