//===- Layout.cpp - Building and verifying layout ops ---------------------===//

#include "Layout.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qnt;

std::optional<LayoutOperands> LayoutOperands::of(Operation *op) {
  if (!op)
    return std::nullopt;
  auto mix = [&](ArrayRef<int64_t> known, ValueRange dynamic) {
    return getMixedValues(known, dynamic, op->getContext());
  };
  auto resize = [&](MoveKind kind, auto typed) {
    return LayoutOperands(
        kind, typed.getSource(), {}, {},
        mix(getLogicalShape(typed.getType()), typed.getSizes()));
  };
  auto index = [](MoveKind kind, auto typed) {
    return LayoutOperands(kind, typed.getSource(), typed.getIndices(),
                          int64_t(typed.getAxis()));
  };
  std::optional<LayoutOperands> operands;
  TypeSwitch<Operation *>(op)
      .Case([&](ReshapeOp o) { operands = resize(MoveKind::Reshape, o); })
      .Case([&](ExpandOp o) { operands = resize(MoveKind::Expand, o); })
      .Case([&](SelectOp o) { operands = index(MoveKind::Select, o); })
      .Case([&](GatherOp o) { operands = index(MoveKind::Gather, o); })
      .Case([&](PermuteOp o) {
        operands = {MoveKind::Permute, o.getSource(), {}, o.getAxes()};
      })
      .Case([&](FlipOp o) {
        operands = {MoveKind::Flip, o.getSource(), {}, o.getAxes()};
      })
      .Case([&](ConcatOp o) {
        operands = {MoveKind::Concat, o.getSources(), {}, int64_t(o.getAxis())};
      })
      .Case([&](SliceOp o) {
        operands = {MoveKind::Slice,
                    o.getSource(),
                    {},
                    {},
                    mix(o.getStaticSizes(), o.getSizes()),
                    mix(o.getStaticOffsets(), o.getOffsets()),
                    mix(o.getStaticSteps(), o.getSteps())};
      });
  if (operands)
    operands->isAligned =
        bool(op->getInherentAttr("aligned").value_or(nullptr));
  return operands;
}

/// An SSA value stays dynamic even if it is a constant, so that folding never
/// changes what verifies.
static Shape getStatic(ArrayRef<OpFoldResult> numbers) {
  return Shape(ArrayRef<int64_t>(decomposeMixedValues(numbers).first));
}

Expected<Movement> LayoutOperands::getMovement(Type result) const {
  Movement movement{kind, {}, getStatic(sizes)};
  for (Value source : sources)
    movement.sources.emplace_back(getLogicalShape(source.getType()));
  if (indices)
    movement.indices.assign(getLogicalShape(indices.getType()));
  movement.axes = axes;
  movement.isAligned = isAligned;
  for (auto [offset, size, step] :
       llvm::zip(getStatic(offsets), movement.result, getStatic(steps)))
    movement.stretches.push_back({offset, size, step});

  if (result) {
    movement.result.assign(getLogicalShape(result));
  } else if (kind != MoveKind::Reshape && kind != MoveKind::Expand) {
    size_t rank = movement.sources.front().size();
    if (kind == MoveKind::Select && rank > 0)
      rank += movement.indices.size() - 1;
    movement.result.assign(rank, dynamicExtent);
  }
  if (Error error = inferResultShape(movement))
    return error;
  return movement;
}

SmallVector<Scheme, 1> LayoutOperands::getSchemes() const {
  SmallVector<Scheme, 1> schemes;
  for (Value source : sources)
    if (SchemeAttr scheme = getSchemeAttr(source.getType()))
      schemes.push_back(scheme.getValue());
  return schemes;
}

static Type getFloatOrElementType(Type type) {
  auto quantized = dyn_cast<QuantizedTensorType>(type);
  return quantized ? quantized.getExpressedType() : getElementTypeOrSelf(type);
}

Expected<Type> LayoutOperands::inferType() const {
  Expected<Movement> movement = getMovement();
  if (!movement)
    return movement.takeError();
  // `sizes` must keep one value for each dynamic extent.
  Shape shape = kind == MoveKind::Expand ? getStatic(sizes) : movement->result;
  Type element = getFloatOrElementType(sources.front().getType());
  SmallVector<Scheme, 1> schemes = getSchemes();
  if (schemes.size() != sources.size())
    return RankedTensorType::get(shape, element);
  return QuantizedTensorType::get(shape, element,
                                  inferScheme(*movement, schemes));
}

Error LayoutOperands::check(Type result) const {
  SchemeAttr scheme = getSchemeAttr(result);
  SmallVector<Type> types(ValueRange(sources).getTypes());
  types.push_back(result);
  for (Type type : types) {
    auto quantized = dyn_cast<QuantizedTensorType>(type);
    if (bool(quantized) != bool(scheme) ||
        getFloatOrElementType(type) != getFloatOrElementType(result))
      return makeError("only moves elements, but {0} and {1} hold different "
                       "kinds; quantize, dequantize or cast first",
                       type, result);
    if (!isPassable(type) || (quantized && quantized.getLayoutAttr()))
      return makeError("can't move {0}; expected floats, integers of 8 to 64 "
                       "bits, or a quantized tensor in its store",
                       type);
  }
  Expected<Movement> movement = getMovement(result);
  if (!movement || !scheme)
    return movement.takeError();
  return checkExact(*movement, getSchemes(), scheme.getValue());
}

void qnt::buildLayoutOp(OpBuilder &builder, OperationState &state,
                        const LayoutOperands &operands, Type result) {
  if (!result) {
    // Bad operands get some type, and then the verifier's message.
    Expected<Type> inferred = operands.inferType();
    result = inferred ? *inferred : operands.sources.front().getType();
    consumeError(inferred.takeError());
  }
  Value source = operands.sources.front();
  ArrayRef<int64_t> axes = operands.axes;
  auto [staticSizes, sizes] = decomposeMixedValues(operands.sizes);
  auto [staticOffsets, offsets] = decomposeMixedValues(operands.offsets);
  auto [staticSteps, steps] = decomposeMixedValues(operands.steps);
  bool aligned = operands.isAligned;
  switch (operands.kind) {
  case MoveKind::Reshape:
    return ReshapeOp::build(builder, state, result, source, sizes, aligned);
  case MoveKind::Expand:
    return ExpandOp::build(builder, state, result, source, sizes);
  case MoveKind::Permute:
    return PermuteOp::build(builder, state, result, source, axes);
  case MoveKind::Flip:
    return FlipOp::build(builder, state, result, source, axes, aligned);
  case MoveKind::Slice:
    return SliceOp::build(builder, state, result, source, offsets, sizes, steps,
                          staticOffsets, staticSizes, staticSteps, aligned);
  case MoveKind::Select:
    return SelectOp::build(builder, state, result, source, operands.indices,
                           axes[0]);
  case MoveKind::Gather:
    return GatherOp::build(builder, state, result, source, operands.indices,
                           axes[0]);
  case MoveKind::Concat:
    return ConcatOp::build(builder, state, result, operands.sources, axes[0],
                           aligned);
  }
}

Value LayoutOperands::create(OpBuilder &builder, Location loc,
                             Type result) const {
  OperationState state(loc, ("qnt." + stringifyEnum(kind)).str());
  buildLayoutOp(builder, state, *this, result);
  return builder.create(state)->getResult(0);
}

static LogicalResult verifyLists(SliceOp op) {
  size_t count = op.getStaticSizes().size();
  for (auto [known, dynamic] :
       {std::pair(op.getStaticOffsets(), op.getOffsets()),
        std::pair(op.getStaticSizes(), op.getSizes()),
        std::pair(op.getStaticSteps(), op.getSteps())})
    if (known.size() != count ||
        size_t(llvm::count(known, dynamicExtent)) != dynamic.size())
      return op.emitOpError("expected an offset, a size and a step for each "
                            "axis [V11]");
  return success();
}

LogicalResult qnt::verifyLayoutOp(Operation *op) {
  if (isa<ReshapeOp, ExpandOp>(op) &&
      failed(verifySizes(op, op->getOperands().drop_front())))
    return failure();
  if (auto slice = dyn_cast<SliceOp>(op); slice && failed(verifyLists(slice)))
    return failure();
  std::optional<LayoutOperands> operands = LayoutOperands::of(op);
  assert(operands && "expected a layout op");
  return report(operands->check(op->getResult(0).getType()),
                [&] { return op->emitOpError(); });
}

/// Whether each plane's lines are the tensor's, and have no bits to clear.
static bool movesWholeLines(QuantizedTensorType from, QuantizedTensorType to) {
  const Scheme &scheme = to.getScheme();
  if (from.getScheme() != scheme || scheme.block.size() > 1 ||
      scheme.hasSuperBlocks() || scheme.packedAxis != -1 ||
      from.getRank() == 0 || to.getRank() == 0)
    return false;
  int64_t width = to.getShape().back(), perUnit = scheme.getValuesPerUnit();
  // An empty tensor loses the scales that span all of it.
  bool keepsScales = scheme.level == LevelKind::Block ||
                     countElements(to.getShape()).value_or(0) > 0;
  return width > 0 && width == from.getShape().back() && keepsScales &&
         width % perUnit == 0 &&
         (scheme.store != StoreKind::PackedU32 ||
          perUnit * scheme.getValueInfo().bits == 32);
}

bool qnt::isView(Operation *op) {
  if (!isa<ReshapeOp, PermuteOp, SliceOp>(op))
    return false;
  Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  if (auto quantized = dyn_cast<QuantizedTensorType>(to);
      quantized &&
      (isa<PermuteOp>(op) ||
       !movesWholeLines(cast<QuantizedTensorType>(from), quantized)))
    return false;
  ArrayRef<int64_t> source = getLogicalShape(from);
  if (auto permute = dyn_cast<PermuteOp>(op))
    return llvm::is_sorted(llvm::filter_to_vector(
        permute.getAxes(), [&](int64_t axis) { return source[axis] != 1; }));
  auto slice = dyn_cast<SliceOp>(op);
  if (!slice)
    return true;
  // Axes of one position, then one stretch, and then whole axes.
  bool isWithin = false;
  for (auto [extent, size, step] :
       llvm::zip(source, slice.getStaticSizes(), slice.getStaticSteps())) {
    if ((size != 1 && step != 1) ||
        (isWithin && (size != extent || extent == dynamicExtent)))
      return false;
    isWithin |= size != 1;
  }
  return true;
}
