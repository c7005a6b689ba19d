//===- Evaluate.cpp - Running one op through the reference ----------------===//

#include "Evaluate.h"
#include "FrontEnds.h"

#include "Dialect/Qnt/IR/Constants.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Storage/StorageOps.h"
#include "Reference/Buffers.h"
#include "Runtime/FloatModes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

using Results = Expected<HostValues>;

/// One overload for each op, which hands its operands to the reference.
class Evaluator {
public:
  Evaluator(Operation *op, ArrayRef<HostValue> operands) {
    for (auto [operand, value] : llvm::zip_equal(op->getOperands(), operands))
      values[operand] = &value;
  }

  Results run(CalibrateOp op) const {
    return each(reference::calibrate(
        tensor(op.getSource()), op.getSchemeAttr().getValue(), op.getRecipe(),
        {std::nullopt, std::nullopt, optional(op.getGlobal())}));
  }

  Results run(QuantizeOp op) const {
    return one(reference::quantize(
        tensor(op.getSource()), op.getType().getScheme(), op.getRecipe(),
        {optional(op.getScales()), optional(op.getZeros()),
         optional(op.getGlobal()), optional(op.getImportance())}));
  }

  Results run(FlattenScalesOp op) const {
    return one(reference::flatten(get(op.getSource())));
  }

  Results run(DequantizeOp op) const {
    return one(reference::dequantize(get(op.getSource()), getResultKind(op)));
  }

  Results run(PackOp op) const { return changeStore(op); }
  Results run(UnpackOp op) const { return changeStore(op); }

  Results run(RepackOp op) const {
    HostValue value = get(op.getSource());
    auto parts = reference::repack(
        value, op.getType().getLayoutAttr().getValue(op.getType().getScheme()));
    if (!parts)
      return parts.takeError();
    value.parts = *parts;
    return one(value);
  }

  Results run(AssembleOp op) const {
    SmallVector<HostTensor> parts;
    for (Value part : op.getStorage())
      parts.push_back(tensor(part));
    return one(reference::assemble(op.getType().getScheme(),
                                   getResultShape(op, op.getSizes()), parts));
  }

  Results run(DisassembleOp op) const {
    return each(get(op.getSource()).parts);
  }

  Results run(ConstantOp op) const {
    HostValue value{
        Shape(op.getType().getShape()), op.getType().getScheme(), {}};
    for (ElementsAttr attribute : op.getStorage()) {
      Expected<HostTensor> part = readElements(attribute);
      if (!part)
        return part.takeError();
      value.parts.push_back(*part);
    }
    return one(value);
  }

  Results run(DimOp op) const {
    return scalar(op, get(op.getSource()).shape[op.getAxis()]);
  }

  Results run(FillOp op) const {
    const HostTensor &value = tensor(op.getValue());
    if (op.getTarget()) {
      const HostValue &view = get(op.getTarget());
      Expected<HostTensor> element =
          reference::fill(value, {{}, view.parts[0].getElement()});
      if (!element)
        return element.takeError();
      reference::fillView(view, *element);
      return HostValues();
    }
    Shape shape = getResultShape(op, op.getSizes());
    auto type = dyn_cast<QuantizedTensorType>(op.getResult().getType());
    Expected<HostTensor> filled =
        reference::fill(value, {shape, type ? getKind(type.getExpressedType())
                                            : getResultKind(op)});
    if (!filled || !type)
      return one(std::move(filled));
    return one(reference::quantize(*filled, type.getScheme(), op.getRecipe()));
  }

  Results run(CastOp op) const {
    return one(reference::cast(tensor(op.getSource()), getResultKind(op)));
  }

  Results run(MatmulOp op) const { return multiply(op, reference::matmul); }
  Results run(RoutedMatmulOp op) const {
    return multiply(op, [&](const HostValue &lhs, const HostValue &rhs,
                            bool transposeRhs, ElementKind element) {
      return reference::routedMatmul(lhs, rhs, tensor(op.getExperts()),
                                     transposeRhs, op.getLenient(), element);
    });
  }
  Results run(TernaryMatmulOp op) const {
    return multiply(op, reference::ternaryMatmul);
  }

  Results run(UpdateOp op) const {
    return one(reference::update(get(op.getTarget()), tensor(op.getRows()),
                                 tensor(op.getStarts()), op.getAxis(),
                                 op.getLenient(), op.getRecipe()));
  }

  Results run(tensor::ScatterOp op) const {
    return one(reference::scatter(tensor(op.getSource()), tensor(op.getDest()),
                                  tensor(op.getIndices()),
                                  op.getScatterDims()));
  }

  Results run(AttentionOp op) const {
    auto toDouble = [](FloatAttr number) {
      return number ? std::optional(number.getValueAsDouble()) : std::nullopt;
    };
    return one(reference::attention(
        tensor(op.getQueries()), get(op.getKeys()), get(op.getValues()),
        {optional(op.getLengths()), optional(op.getMask()),
         optional(op.getSinks()), op.getCausal(), op.getLenient(),
         op.getWindow(), toDouble(op.getScaleAttr()),
         toDouble(op.getSoftcapAttr()), op.getUnseen()},
        getResultKind(op)));
  }

  Results run(ArgmaxOp op) const { return search(op, /*findsLeast=*/false); }
  Results run(ArgminOp op) const { return search(op, /*findsLeast=*/true); }

  Results runLayoutOp(const LayoutOperands &op, Type type) const {
    Expected<Movement> known = op.getMovement(type);
    if (!known)
      return known.takeError();
    Movement actual = *known;
    HostValues sources;
    for (auto [source, shape] : llvm::zip(op.sources, actual.sources))
      shape = sources.emplace_back(get(source)).shape;
    if (op.indices)
      actual.indices = get(op.indices).shape;
    actual.stretches = getStretches(op.offsets, op.sizes, op.steps);
    for (auto [extent, size] : llvm::zip(actual.result, op.sizes))
      extent = read(size);
    if (!op.sizes.empty() && !countElements(actual.result))
      return makeError("expected sizes of 0 or more that fit in memory, but "
                       "got {0}",
                       formatShape(actual.result));
    if (Error error = inferResultShape(actual))
      return error;
    if (Error error = checkPromises(op, *known, actual, type))
      return error;
    SchemeAttr scheme = getSchemeAttr(type);
    return one(reference::move(
        actual, sources, op.indices ? &tensor(op.indices) : nullptr,
        scheme ? std::optional(scheme.getValue()) : std::nullopt));
  }

  Results run(tensor::EmptyOp op) const {
    return one(HostTensor::create(
        {getResultShape(op, op.getDynamicSizes()), getResultKind(op)}));
  }

  Results run(tensor::CastOp op) const { return one(get(op.getSource())); }

  Results run(memref::CastOp op) const { return one(get(op.getSource())); }
  Results run(memref::DeallocOp) const { return HostValues(); }

  Results run(memref::AllocOp op) const {
    return one(HostTensor::create(
        {getResultShape(op, op.getDynamicSizes()), getResultKind(op)}));
  }

  Results run(memref::SubViewOp op) const {
    llvm::SmallBitVector dropped = op.getDroppedDims();
    return one(reference::subview(get(op.getSource()),
                                  getStretches(op.getMixedOffsets(),
                                               op.getMixedSizes(),
                                               op.getMixedStrides()),
                                  [&](int64_t axis) { return dropped[axis]; }));
  }

  Results run(bufferization::ToTensorOp op) const {
    return one(tensor(op.getBuffer()).clone());
  }

  Results run(tensor::DimOp op) const { return runDim(op); }
  Results run(memref::DimOp op) const { return runDim(op); }

  template <typename OpTy>
  Results runDim(OpTy op) const {
    const Shape &shape = get(op.getSource()).shape;
    int64_t axis = tensor(op.getIndex()).getInteger(0);
    if (axis < 0 || axis >= int64_t(shape.size()))
      return makeError("axis {0} doesn't exist in shape {1}", axis,
                       formatShape(shape));
    return scalar(op, shape[axis]);
  }

  /// Upstream folds only conversions that are exact.
  Results runTruncation(arith::TruncFOp op) const {
    APFloat value = cast<FloatAttr>(toAttribute(op.getIn())).getValue();
    const auto &semantics = cast<FloatType>(op.getType()).getFloatSemantics();
    if (!APFloat::semanticsHasSignedRepr(semantics))
      value.clearSign();
    bool losesInfo = false;
    value.convert(semantics, getRoundingMode(op.getRoundingmode()), &losesInfo);
    return scalar(op, value.bitcastToAPInt().getZExtValue());
  }

  /// Upstream's folder gives up on the least integer.
  Results runDivision(arith::CeilDivSIOp op) const {
    APInt a = cast<IntegerAttr>(toAttribute(op.getLhs())).getValue(),
          b = cast<IntegerAttr>(toAttribute(op.getRhs())).getValue();
    if (b.isZero() || (a.isMinSignedValue() && b.isAllOnes()))
      return runArith(op);
    return scalar(
        op,
        llvm::APIntOps::RoundingSDiv(a, b, APInt::Rounding::UP).getZExtValue());
  }

  /// Upstream's folders are the meaning of `arith`.
  Results runArith(Operation *op) const {
    SmallVector<Attribute> constants;
    for (Value operand : op->getOperands())
      constants.push_back(toAttribute(operand));
    // On block arguments, a folder can't look through to other ops' operands,
    // whose values we lack.
    Block block;
    Operation *copy = op->clone();
    block.push_back(copy);
    for (OpOperand &operand : copy->getOpOperands())
      operand.set(block.addArgument(operand.get().getType(), op->getLoc()));
    SmallVector<OpFoldResult> folded;
    (void)copy->fold(constants, folded);
    OpFoldResult outcome = folded.empty() ? OpFoldResult() : folded[0];
    if (auto same = dyn_cast_if_present<Value>(outcome))
      return one(get(op->getOperand(cast<BlockArgument>(same).getArgNumber())));
    auto result = dyn_cast_if_present<Attribute>(outcome);
    if (!isa_and_present<ElementsAttr, IntegerAttr, FloatAttr>(result))
      return makeError("has no value for these operands");
    if (auto elements = dyn_cast<ElementsAttr>(result))
      return one(readElements(elements));
    auto real = dyn_cast<FloatAttr>(result);
    return scalar(op, (real ? real.getValue().bitcastToAPInt()
                            : cast<IntegerAttr>(result).getValue())
                          .getZExtValue());
  }

private:
  const HostValue &get(Value value) const { return *values.at(value); }
  const HostTensor &tensor(Value value) const { return get(value).parts[0]; }
  std::optional<HostTensor> optional(Value value) const {
    return value ? std::optional(tensor(value)) : std::nullopt;
  }

  Attribute toAttribute(Value value) const {
    Type type = value.getType();
    uint64_t bits = tensor(value).getBits(0);
    if (auto real = dyn_cast<FloatType>(type))
      return FloatAttr::get(type, APFloat(real.getFloatSemantics(),
                                          APInt(real.getWidth(), bits)));
    return IntegerAttr::get(
        type, APInt(type.isIndex() ? 64 : type.getIntOrFloatBitWidth(), bits));
  }

  Shape getResultShape(Operation *op, ValueRange sizes) const {
    Shape shape(getLogicalShape(op->getResult(0).getType()));
    auto size = sizes.begin();
    for (int64_t &extent : shape)
      if (extent == dynamicExtent)
        extent = tensor(*size++).getInteger(0);
    return shape;
  }

  int64_t read(OpFoldResult number) const {
    auto value = dyn_cast<Value>(number);
    return value ? tensor(value).getInteger(0)
                 : cast<IntegerAttr>(cast<Attribute>(number)).getInt();
  }

  SmallVector<Stretch, 4> getStretches(ArrayRef<OpFoldResult> offsets,
                                       ArrayRef<OpFoldResult> sizes,
                                       ArrayRef<OpFoldResult> steps) const {
    SmallVector<Stretch, 4> stretches;
    for (auto [offset, size, step] : llvm::zip(offsets, sizes, steps))
      stretches.push_back({read(offset), read(size), read(step)});
    return stretches;
  }

  /// What the op's types and `aligned` say of numbers that were dynamic.
  static Error checkPromises(const LayoutOperands &op, const Movement &known,
                             const Movement &actual, Type type) {
    if (op.kind == MoveKind::Gather)
      for (int64_t axis : llvm::seq<int64_t>(known.indices.size()))
        if (axis != known.getAxis() && known.indices[axis] != 1 &&
            known.sources[0][axis] != 1 &&
            actual.indices[axis] != actual.sources[0][axis])
          return makeError("extent {0} of the indices must be {1}, but is {2}",
                           axis, actual.sources[0][axis], actual.indices[axis]);
    SchemeAttr scheme = getSchemeAttr(type);
    if (!scheme)
      return Error::success();
    for (Alignment promise :
         getAlignments(known, op.getSchemes(), scheme.getValue())) {
      int64_t number =
          promise.of == Alignment::Of::Offset
              ? actual.stretches[promise.axis].offset + promise.bias
          : promise.of == Alignment::Of::ResultExtent
              ? actual.result[promise.axis]
              : actual.sources[promise.source][promise.axis];
      if (number % promise.multiple != 0)
        return makeError("is aligned, so {0} must be a multiple of {1}, but is "
                         "{2}",
                         promise.describe(), promise.multiple, number);
    }
    return Error::success();
  }

  template <typename OpTy>
  Results search(OpTy op, bool findsLeast) const {
    return one(reference::argExtreme(get(op.getSource()), op.getAxis(),
                                     findsLeast, getResultKind(op)));
  }

  Results multiply(MatmulOpInterface op,
                   function_ref<decltype(reference::matmul)> function) const {
    SchemeAttr scheme = getSchemeAttr(op.getResult().getType());
    Expected<HostTensor> product =
        function(get(op.getLhs()), get(op.getRhs()), op.getTransposeRhs(),
                 scheme ? ElementKind::F32 : getResultKind(op));
    if (!product || !scheme)
      return one(std::move(product));
    return one(
        reference::quantize(*product, scheme.getValue(), op.getRecipe()));
  }

  static ElementKind getKind(Type type) {
    return getElementKind(type).value_or(ElementKind::I64);
  }
  static ElementKind getResultKind(Operation *op) {
    return getKind(op->getResult(0).getType());
  }

  template <typename OpTy>
  Results changeStore(OpTy op) const {
    return one(
        reference::changeStore(get(op.getSource()), op.getType().getScheme()));
  }

  static Results one(Expected<HostValue> value) {
    if (!value)
      return value.takeError();
    return HostValues{std::move(*value)};
  }

  static Results one(Expected<HostTensor> tensor) {
    if (!tensor)
      return tensor.takeError();
    return one(HostValue::plain(*tensor));
  }

  static Results each(Expected<SmallVector<HostTensor, 2>> tensors) {
    if (!tensors)
      return tensors.takeError();
    return HostValues(llvm::map_range(*tensors, HostValue::plain));
  }

  static Results scalar(Operation *op, uint64_t bits) {
    Expected<HostTensor> tensor = HostTensor::create({{}, getResultKind(op)});
    if (tensor)
      tensor->setBits(0, bits);
    return one(std::move(tensor));
  }

  llvm::SmallDenseMap<Value, const HostValue *> values;
};

} // namespace

llvm::RoundingMode
qnt::getRoundingMode(std::optional<arith::RoundingMode> mode) {
  switch (mode.value_or(arith::RoundingMode::to_nearest_even)) {
  case arith::RoundingMode::downward:
    return llvm::RoundingMode::TowardNegative;
  case arith::RoundingMode::upward:
    return llvm::RoundingMode::TowardPositive;
  case arith::RoundingMode::toward_zero:
    return llvm::RoundingMode::TowardZero;
  case arith::RoundingMode::to_nearest_away:
    return llvm::RoundingMode::NearestTiesToAway;
  default:
    return llvm::RoundingMode::NearestTiesToEven;
  }
}

bool qnt::isScalarArith(Operation *op) {
  auto isScalar = [](Type type) {
    return type.isIndex() ||
           (type.isIntOrFloat() && type.getIntOrFloatBitWidth() <= 64);
  };
  return isa_and_present<arith::ArithDialect>(op->getDialect()) &&
         op->getNumResults() == 1 &&
         llvm::all_of(op->getOperandTypes(), isScalar) &&
         llvm::all_of(op->getResultTypes(), isScalar);
}

bool qnt::isScatter(Operation *op) {
  auto scatter = dyn_cast<tensor::ScatterOp>(op);
  return scatter && llvm::all_of(op->getOperandTypes(), isPassable) &&
         !scatter.getIndices().getType().getElementType().isInteger(1);
}

bool qnt::isBufferOp(Operation *op) {
  auto isSupported = [](Type type) {
    return type.isIndex() || isBuffer(type) || isa<RankedTensorType>(type);
  };
  if (!isa<memref::AllocOp, memref::DeallocOp, memref::SubViewOp,
           memref::CastOp, memref::DimOp, bufferization::ToTensorOp>(op) ||
      !llvm::all_of(op->getOperandTypes(), isSupported) ||
      !llvm::all_of(op->getResultTypes(), isSupported))
    return false;
  if (isa<bufferization::ToTensorOp>(op))
    return isa_and_present<memref::AllocOp>(op->getOperand(0).getDefiningOp());
  return !isa<memref::AllocOp>(op) ||
         getBufferLayout(op->getResult(0).getType()).empty();
}

FailureOr<HostValues> qnt::evaluate(Operation *op,
                                    ArrayRef<HostValue> operands) {
  qnt_rt::DefaultFloatModes modes;
  Evaluator evaluator(op, operands);
  auto run = [&](auto typed) { return evaluator.run(typed); };
  auto runOther = [&](Operation *) -> Results {
    if (std::optional<LayoutOperands> layout = LayoutOperands::of(op))
      return evaluator.runLayoutOp(*layout, op->getResult(0).getType());
    if (isa<arith::TruncFOp>(op) && isScalarArith(op))
      return evaluator.runTruncation(cast<arith::TruncFOp>(op));
    if (isa<arith::CeilDivSIOp>(op) && isScalarArith(op))
      return evaluator.runDivision(cast<arith::CeilDivSIOp>(op));
    if (isa<arith::ConstantOp>(op) || isScalarArith(op))
      return evaluator.runArith(op);
    if (isScatter(op))
      return evaluator.run(cast<tensor::ScatterOp>(op));
    if (!isBufferOp(op))
      return makeError("can't be interpreted; {0}",
                       explainUnsupported(op->getName().getDialectNamespace()));
    return TypeSwitch<Operation *, Results>(op)
        .Case<memref::AllocOp, memref::DeallocOp, memref::SubViewOp,
              memref::CastOp, memref::DimOp, bufferization::ToTensorOp>(run);
  };
  Results results =
      TypeSwitch<Operation *, Results>(op)
          .Case<CalibrateOp, QuantizeOp, DequantizeOp, PackOp, UnpackOp,
                RepackOp, FlattenScalesOp, AssembleOp, DisassembleOp,
                ConstantOp, DimOp, FillOp, CastOp, ArgmaxOp, ArgminOp, MatmulOp,
                tensor::EmptyOp, TernaryMatmulOp, RoutedMatmulOp, UpdateOp,
                AttentionOp, tensor::CastOp, tensor::DimOp>(run)
          .Default(runOther);
  if (!results)
    return op->emitOpError(toString(results.takeError()));
  for (auto [type, value] : llvm::zip(op->getResultTypes(), *results))
    if (!mayBeEqual(getLogicalShape(type), value.shape))
      return op->emitOpError()
             << "expected a result of shape "
             << formatShape(getLogicalShape(type)) << ", but its operands give "
             << formatShape(value.shape);
  return std::move(*results);
}
