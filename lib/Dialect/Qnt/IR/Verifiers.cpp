//===- Verifiers.cpp - What the public ops refuse -------------------------===//

#include "Attention.h"
#include "Constants.h"
#include "Format/Rules.h"
#include "Reference/Ops.h"
#include "mlir/IR/TypeUtilities.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

static LogicalResult reportOn(Operation *op, Error error) {
  return report(std::move(error), [&] { return op->emitOpError(); });
}

/// V9 for a plain tensor. The type's own verifier has seen a quantized one.
static LogicalResult verifyFloats(Operation *op, Type type) {
  auto plain = dyn_cast<RankedTensorType>(type);
  if (!plain)
    return success();
  return verifyFloatType(plain.getElementType(),
                         [&] { return op->emitOpError(); });
}

static LogicalResult verifyNoLayout(Operation *op, Type type) {
  if (!getLayoutAttr(type))
    return success();
  return op->emitOpError("can't use a tensor in a kernel layout; use the "
                         "tensor in its store");
}

static LogicalResult verifyResultShape(Operation *op,
                                       ArrayRef<int64_t> expected) {
  ArrayRef<int64_t> actual = getLogicalShape(op->getResult(0).getType());
  if (mayBeEqual(actual, expected))
    return success();
  return op->emitOpError() << "expected a result of shape "
                           << formatShape(expected) << ", but got "
                           << formatShape(actual) << " [V11]";
}

LogicalResult qnt::verifySizes(Operation *op, ValueRange sizes) {
  ArrayRef<int64_t> shape = getLogicalShape(op->getResult(0).getType());
  size_t expected = llvm::count(shape, dynamicExtent);
  if (sizes.size() == expected)
    return success();
  return op->emitOpError() << "expected sizes(...) to hold the " << expected
                           << " dynamic extents of shape " << formatShape(shape)
                           << ", but got " << sizes.size() << " [V11]";
}

/// The options of an op that quantizes just if its result is quantized.
template <typename OpTy>
static LogicalResult verifyRecipe(OpTy op, Type result) {
  if (auto quantized = dyn_cast<QuantizedTensorType>(result))
    return reportOn(op, checkCalibration(quantized.getScheme(),
                                         op.getRecipe().calibration));
  if (op.getCalibrationAttr() || op.getRoundingAttr() ||
      op.getScaleRoundingAttr())
    return op.emitOpError("has options for quantizing, but a plain result; "
                          "drop them, or use a !qnt.tensor result");
  return success();
}

/// The rules of an op from one tensor to another of its shape.
static LogicalResult verifyElementwise(Operation *op) {
  Type source = op->getOperand(0).getType();
  for (Type type : {source, op->getResult(0).getType()})
    if (failed(verifyFloats(op, type)) || failed(verifyNoLayout(op, type)))
      return failure();
  return verifyResultShape(op, getLogicalShape(source));
}

/// V11 for one storage tensor. Scales that are given to be stored may be `f32`.
static LogicalResult verifyPart(Operation *op, Type type,
                                const StoragePart &part,
                                ArrayRef<int64_t> shape,
                                bool mayBeF32 = false) {
  RankedTensorType expected =
      getTensorType(op->getContext(), part.getSpec(shape));
  auto actual = dyn_cast<RankedTensorType>(type);
  if (actual && mayBeEqual(actual.getShape(), expected.getShape()) &&
      (actual.getElementType() == expected.getElementType() ||
       (mayBeF32 && actual.getElementType().isF32())))
    return success();
  return op->emitOpError() << "expected " << part.name << " of type "
                           << expected << " for shape " << formatShape(shape)
                           << ", but got " << type << " [V11]";
}

static LogicalResult verifyParts(Operation *op, TypeRange types,
                                 ArrayRef<StoragePart> parts,
                                 ArrayRef<int64_t> shape) {
  if (types.size() != parts.size()) {
    InFlightDiagnostic error = op->emitOpError("expected ")
                               << parts.size() << " storage tensors (";
    llvm::interleaveComma(parts, error,
                          [&](const StoragePart &part) { error << part.name; });
    return error << "), but got " << types.size() << " [V11]";
  }
  for (auto [type, part] : llvm::zip(types, parts))
    if (failed(verifyPart(op, type, part, shape)))
      return failure();
  return success();
}

/// Zeros and a global scale are given just where the scheme has them.
static LogicalResult verifyExtras(Operation *op, const Scheme &scheme,
                                  bool hasZeros, bool hasGlobal) {
  if (hasZeros && scheme.hasIntegerOffsets())
    return op->emitOpError("has zeros, but integer offsets lie in the scales; "
                           "drop zeros(...) [V11]");
  if (hasZeros != scheme.hasZeros() && !scheme.hasIntegerOffsets())
    return op->emitOpError()
           << "mode " << stringifyEnum(scheme.mode)
           << (hasZeros ? " has no zeros; drop zeros(...)"
                        : " has zeros beside its scales; add zeros(...)")
           << " [V11]";
  if (hasGlobal != (scheme.hasGlobal() || scheme.hasSuperBlocks()))
    return op->emitOpError()
           << "level " << formatLevel(scheme)
           << (hasGlobal ? " has no global scale; drop global(...)"
                         : " has a global scale; add global(...)")
           << " [V11]";
  return success();
}

/// The operands of an op that calibrates whatever it isn't given.
static LogicalResult verifyGiven(Operation *op, const Scheme &scheme,
                                 ArrayRef<int64_t> shape, Value scales,
                                 Value zeros, Value global) {
  if (zeros && !scales)
    return op->emitOpError("has zeros without scales, but they are calibrated "
                           "together; add scales(...), or drop zeros(...) "
                           "[V11]");
  if (global && !scales && scheme.hasSuperBlocks())
    return op->emitOpError("has global(...) without scales, but super-blocks "
                           "are calibrated with their blocks; add scales(...), "
                           "or drop global(...) [V11]");
  if ((scales || global) &&
      failed(verifyExtras(op, scheme, scales ? bool(zeros) : scheme.hasZeros(),
                          bool(global))))
    return failure();
  SmallVector<StoragePart, 4> parts = getStorageParts(scheme, shape.size());
  auto verify = [&](Value given, size_t index, bool mayBeF32) {
    return !given || succeeded(verifyPart(op, given.getType(), parts[index],
                                          shape, mayBeF32));
  };
  return success(verify(scales, 1, !scheme.getParameterBits()) &&
                 verify(zeros, 2, false) &&
                 verify(global, parts.size() - 1, true));
}

LogicalResult CalibrateOp::verify() {
  if (!getSchemeAttr())
    return emitOpError("needs a scheme; add scheme(#qnt.scheme<...>)");
  const Scheme &scheme = getSchemeAttr().getValue();
  ArrayRef<int64_t> shape = getSource().getType().getShape();
  if (failed(verifyFloats(*this, getSource().getType())) ||
      failed(reportOn(*this, checkRank(scheme, shape.size()))) ||
      failed(
          reportOn(*this, checkCalibration(scheme, getRecipe().calibration))) ||
      failed(verifyGiven(*this, scheme, shape, {}, {}, getGlobal())))
    return failure();
  SmallVector<StoragePart, 4> parts = getStorageParts(scheme, shape.size());
  return verifyParts(*this, getResultTypes(), ArrayRef(parts).drop_front(),
                     shape);
}

LogicalResult QuantizeOp::verify() {
  const Scheme &scheme = getType().getScheme();
  if (failed(verifyElementwise(*this)) ||
      failed(
          reportOn(*this, checkCalibration(scheme, getRecipe().calibration))))
    return failure();
  if (getImportance()) {
    if (getScales() || getRecipe().calibration != Calibration::Search)
      return emitOpError("has importance, which only a search uses; add "
                         "calibration = search and give no scales, or drop "
                         "importance(...) [V8]");
    if (failed(reportOn(*this,
                        checkImportance(getImportance().getType().getShape(),
                                        getType().getShape()))))
      return failure();
  }
  return verifyGiven(*this, scheme, getType().getShape(), getScales(),
                     getZeros(), getGlobal());
}

LogicalResult DequantizeOp::verify() { return verifyElementwise(*this); }

static LogicalResult verifyChangeOfStore(Operation *op,
                                         QuantizedTensorType from,
                                         QuantizedTensorType to, bool packs) {
  if (to.getScheme().isPacked() != packs)
    return op->emitOpError()
           << "gives " << (packs ? "a packed store" : "native or widened")
           << ", but the result's is " << stringifyEnum(to.getScheme().store)
           << "; use " << (packs ? "qnt.unpack" : "qnt.pack");
  if (to.getScheme() != from.getScheme().withStoreOf(to.getScheme()) ||
      to.getExpressedType() != from.getExpressedType())
    return op->emitOpError()
           << "changes only the store, but " << from << " and " << to
           << " differ in more; dequantize and quantize to change the rest";
  return verifyElementwise(op);
}

LogicalResult PackOp::verify() {
  return verifyChangeOfStore(*this, getSource().getType(), getType(), true);
}

LogicalResult UnpackOp::verify() {
  return verifyChangeOfStore(*this, getSource().getType(), getType(), false);
}

static LogicalResult verifyStorage(Operation *op, QuantizedTensorType type,
                                   TypeRange storage, bool hasZeros,
                                   bool hasGlobal) {
  if (!type.getLayoutAttr() &&
      failed(verifyExtras(op, type.getScheme(), hasZeros, hasGlobal)))
    return failure();
  return verifyParts(op, storage, type.getStorageParts(), type.getShape());
}

LogicalResult AssembleOp::verify() {
  if (failed(verifySizes(*this, getSizes())))
    return failure();
  return verifyStorage(*this, getType(), getStorage().getTypes(),
                       bool(getZeros()), bool(getGlobal()));
}

LogicalResult DisassembleOp::verify() {
  QuantizedTensorType type = getSource().getType();
  return verifyParts(*this, getResultTypes(), type.getStorageParts(),
                     type.getShape());
}

LogicalResult ConstantOp::verify() {
  QuantizedTensorType type = getType();
  if (!type.hasStaticShape())
    return emitOpError() << "expected a static shape, but got "
                         << formatShape(type.getShape()) << " [V11]";
  SmallVector<Type> types = llvm::map_to_vector(
      getStorage(), [](ElementsAttr part) { return part.getType(); });
  if (failed(verifyStorage(*this, type, types, bool(getZeros()),
                           bool(getGlobal()))))
    return failure();
  // Printers elide large resources. Such IR stays valid, but can't be compiled.
  Expected<HostTensor> codes = readElements(getCodes());
  if (!codes) {
    consumeError(codes.takeError());
    return success();
  }
  if (type.getLayoutAttr())
    return success();
  return reportOn(
      *this, reference::checkCodes(*codes, type.getScheme(), type.getShape()));
}

/// Of the op's first operand.
static LogicalResult verifyAxis(Operation *op, uint64_t axis) {
  size_t rank = getLogicalShape(op->getOperand(0).getType()).size();
  if (axis < rank)
    return success();
  return op->emitOpError() << "axis " << int64_t(axis)
                           << " doesn't exist; expected 0 <= axis < " << rank;
}

LogicalResult DimOp::verify() { return verifyAxis(*this, getAxis()); }

static LogicalResult verifyAnyFloats(Operation *op, Type type) {
  std::optional<ElementKind> kind = getElementKind(type);
  if (kind && getInfo(*kind).format)
    return success();
  InFlightDiagnostic error = op->emitOpError("can't convert ")
                             << getElementTypeOrSelf(type) << "; use one of ";
  llvm::interleaveComma(
      llvm::make_filter_range(getElementInfos(),
                              [](auto &info) { return bool(info.format); }),
      error, [&](const ElementInfo &info) { error << info.name; });
  return error;
}

static LogicalResult verifyFillValue(FillOp op, Type element) {
  Type value = op.getValue().getType();
  if (!element.isIntOrIndex())
    return success(succeeded(verifyAnyFloats(op, element)) &&
                   succeeded(verifyAnyFloats(op, value)));
  if (!getElementKind(element))
    return op.emitOpError("can't fill ")
           << element << "; use integers of 8, 16, 32 or 64 bits";
  // `arith` makes only signless integers.
  if (value == element ||
      (!element.isIndex() &&
       value.isSignlessInteger(element.getIntOrFloatBitWidth())))
    return success();
  return op.emitOpError("doesn't convert ")
         << value << " to an integer; fill from a value of type " << element;
}

LogicalResult FillOp::verify() {
  if (bool(getTarget()) == bool(getResult()))
    return emitOpError("expected either a result or `into` a memref");
  Type type = getResult() ? getResult().getType() : getTarget().getType();
  if (getTarget() && !getTarget().getType().isStrided())
    return emitOpError("expected a strided memref, but got ") << type;
  if (getTarget() && !getSizes().empty())
    return emitOpError("takes its extents from the memref; drop sizes(...)");
  auto quantized = dyn_cast<QuantizedTensorType>(type);
  return success((getTarget() || succeeded(verifySizes(*this, getSizes()))) &&
                 succeeded(verifyNoLayout(*this, type)) &&
                 succeeded(verifyRecipe(*this, type)) &&
                 succeeded(verifyFillValue(
                     *this, quantized ? quantized.getExpressedType()
                                      : getElementTypeOrSelf(type))));
}

LogicalResult CastOp::verify() {
  if (failed(verifyAnyFloats(*this, getSource().getType())) ||
      failed(verifyAnyFloats(*this, getType())))
    return failure();
  return verifyResultShape(*this, getSource().getType().getShape());
}

template <typename OpTy>
static LogicalResult verifySearch(OpTy op) {
  Type source = op.getSource().getType();
  Shape shape(getLogicalShape(source));
  if (failed(verifyFloats(op, source)) || failed(verifyNoLayout(op, source)) ||
      failed(verifyAxis(op, op.getAxis())))
    return failure();
  if (std::exchange(shape[op.getAxis()], 1) == 0)
    return op.emitOpError("has nothing to find on an empty axis; expected an "
                          "extent of 1 or more [V11]");
  return verifyResultShape(op, shape);
}

LogicalResult ArgmaxOp::verify() { return verifySearch(*this); }
LogicalResult ArgminOp::verify() { return verifySearch(*this); }

template <typename OpTy>
static LogicalResult verifyMatmul(OpTy op) {
  Type lhs = op.getLhs().getType(), rhs = op.getRhs().getType();
  for (Type type : {lhs, op.getType()})
    if (failed(verifyFloats(op, type)) || failed(verifyNoLayout(op, type)))
      return failure();
  if (failed(verifyFloats(op, rhs)) || failed(verifyRecipe(op, op.getType())))
    return failure();
  if (LayoutAttr layout = getLayoutAttr(rhs);
      layout && layout.getKIsLast() != op.getTransposeRhs())
    return op.emitOpError("has weights in the kernel layout of the other "
                          "orientation");
  Value experts = op.getExperts();
  Expected<Shape> shape =
      experts ? inferRoutedShape(getLogicalShape(lhs), getLogicalShape(rhs),
                                 getLogicalShape(experts.getType()),
                                 op.getTransposeRhs())
              : inferMatmulShape(getLogicalShape(lhs), getLogicalShape(rhs),
                                 op.getTransposeRhs());
  return shape ? verifyResultShape(op, *shape)
               : reportOn(op, shape.takeError());
}

LogicalResult MatmulOp::verify() { return verifyMatmul(*this); }
LogicalResult RoutedMatmulOp::verify() { return verifyMatmul(*this); }

LogicalResult TernaryMatmulOp::verify() {
  auto rhs = dyn_cast<QuantizedTensorType>(getRhs().getType());
  if (!rhs || !rhs.getScheme().isTernary())
    return emitOpError() << "only adds and subtracts, so its right side must "
                            "be symmetric q2s, but it is "
                         << getRhs().getType() << "; use qnt.matmul [V10]";
  return verifyMatmul(*this);
}

LogicalResult UpdateOp::verify() {
  Type type = getTarget().getType();
  RankedTensorType rows = getRows().getType();
  if (getType() != type)
    return emitOpError("expected a result of the target's type, ") << type;
  ArrayRef<int64_t> starts = getStarts().getType().getShape();
  auto axis = int64_t(getAxis());
  if (failed(verifyNoLayout(*this, type)) ||
      failed(verifyRecipe(*this, type)) ||
      failed(reportOn(*this, checkUpdate(getLogicalShape(type), rows.getShape(),
                                         starts, axis))))
    return failure();
  if (SchemeAttr scheme = getSchemeAttr(type))
    return failure(failed(verifyFloats(*this, rows)) ||
                   failed(reportOn(*this, checkRowsAreApart(
                                              scheme.getValue(), rows.getRank(),
                                              axis, !starts.empty()))));
  if (isPassable(type) && isPassable(rows) &&
      rows.getElementType() == getElementTypeOrSelf(type))
    return success();
  return emitOpError() << "can't write " << rows << " into " << type
                       << "; expected floats or integers of one type, so "
                          "convert the rows first";
}

/// V14.
static LogicalResult verifyOptions(AttentionOp op) {
  if (op.getWindow() && (!op.getCausal() || int64_t(*op.getWindow()) < 1))
    return op.emitOpError("expected a window of 1 or more, and only with "
                          "causal = true [V14]");
  if (op.getScale() && !op.getScaleAttr().getValue().isFinite())
    return op.emitOpError("expected a finite scale [V14]");
  if (FloatAttr cap = op.getSoftcapAttr();
      cap && (!cap.getValue().isNormal() || cap.getValue().isNegative()))
    return op.emitOpError("expected a finite softcap above 0; drop it to leave "
                          "the scores as they are [V14]");
  return success();
}

LogicalResult AttentionOp::verify() {
  for (Value floats : std::initializer_list<Value>{
           getQueries(), getKeys(), getValues(), getSinks(), getResult()})
    if (floats && (failed(verifyFloats(*this, floats.getType())) ||
                   failed(verifyNoLayout(*this, floats.getType()))))
      return failure();
  if (getMask() && !getElementTypeOrSelf(getMask()).isSignlessInteger(1) &&
      failed(verifyFloats(*this, getMask().getType())))
    return failure();
  if (getSinks() && getSinks().getType().getRank() == 0)
    return emitOpError("got sinks of rank 0; expected one for each head [V11]");
  Expected<Shape> shape =
      inferAttentionShape(getAttentionShapes<Shape>(*this, [](Value operand) {
        return Shape(getLogicalShape(operand.getType()));
      }));
  if (!shape)
    return reportOn(*this, shape.takeError());
  return failure(failed(verifyResultShape(*this, *shape)) ||
                 failed(verifyOptions(*this)));
}
