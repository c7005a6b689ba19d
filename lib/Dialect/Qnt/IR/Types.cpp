//===- Types.cpp - Attributes and the tensor type -------------------------===//

#include "qnt/Dialect/IR/Types.h"

#include "Format/Panels.h"
#include "Format/Rules.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#define GET_ATTRDEF_CLASSES
#include "qnt/Dialect/IR/Attributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "qnt/Dialect/IR/Types.cpp.inc"

using namespace mlir;
using namespace mlir::qnt;

static_assert(dynamicExtent == ShapedType::kDynamic);

void QntDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "qnt/Dialect/IR/Attributes.cpp.inc"
      >();
}

void QntDialect::registerTypes() { addTypes<QuantizedTensorType>(); }

LogicalResult qnt::report(Error error, ErrorEmitter emitError) {
  if (!error)
    return success();
  return emitError() << toString(std::move(error));
}

LogicalResult qnt::verifyFloatType(Type type, ErrorEmitter emitError) {
  if (type.isF32() || type.isF16() || type.isBF16())
    return success();
  return emitError() << "element type " << type
                     << " is no float that codes can stand for; use f32, f16 "
                        "or bf16 [V9]";
}

Type qnt::getElementType(MLIRContext *context, ElementKind kind) {
  switch (kind) {
  case ElementKind::F16:
    return Float16Type::get(context);
  case ElementKind::BF16:
    return BFloat16Type::get(context);
  case ElementKind::F32:
    return Float32Type::get(context);
  case ElementKind::F64:
    return Float64Type::get(context);
  case ElementKind::F8E5M2:
    return Float8E5M2Type::get(context);
  case ElementKind::F8E4M3FN:
    return Float8E4M3FNType::get(context);
  case ElementKind::F8E8M0FNU:
    return Float8E8M0FNUType::get(context);
  case ElementKind::F6E2M3FN:
    return Float6E2M3FNType::get(context);
  case ElementKind::F6E3M2FN:
    return Float6E3M2FNType::get(context);
  case ElementKind::F4E2M1FN:
    return Float4E2M1FNType::get(context);
  default:
    return IntegerType::get(context, 8 * getInfo(kind).bytes);
  }
}

RankedTensorType qnt::getTensorType(MLIRContext *context,
                                    const TensorSpec &spec) {
  return RankedTensorType::get(spec.shape,
                               getElementType(context, spec.element));
}

std::optional<ElementKind> qnt::getElementKind(Type type) {
  type = getElementTypeOrSelf(type);
  if (type.isIndex())
    return ElementKind::I64;
  if (type.isSignlessInteger(1))
    return ElementKind::I8;
  for (const ElementInfo &info : getElementInfos())
    if (info.format ? type == getElementType(type.getContext(), info.kind)
                    : type.isInteger(8 * info.bytes))
      return info.kind;
  return std::nullopt;
}

ArrayRef<int64_t> qnt::getLogicalShape(Type type) {
  if (auto quantized = dyn_cast<QuantizedTensorType>(type))
    return quantized.getShape();
  auto plain = dyn_cast<ShapedType>(type);
  return plain && plain.hasRank() ? plain.getShape() : ArrayRef<int64_t>();
}

Shape qnt::getKnownShape(ValueRange extents) {
  return llvm::map_to_vector<4>(extents, [](Value extent) {
    int64_t known = getConstantIntValue(extent).value_or(dynamicExtent);
    return known < 0 ? dynamicExtent : known;
  });
}

SchemeAttr qnt::getSchemeAttr(Type type) {
  auto quantized = dyn_cast<QuantizedTensorType>(type);
  return quantized ? quantized.getSchemeAttr() : SchemeAttr();
}

bool qnt::isPassable(Type type) {
  if (auto plain = dyn_cast<RankedTensorType>(type))
    return getElementKind(plain) && !plain.getEncoding();
  return isa<QuantizedTensorType>(type) ||
         (type.isIntOrIndexOrFloat() && getElementKind(type));
}

bool qnt::isBuffer(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && buffer.isStrided() && !buffer.getMemorySpace() &&
         getElementKind(buffer);
}

Shape qnt::getBufferLayout(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  if (!buffer || buffer.getLayout().isIdentity())
    return {};
  auto [strides, offset] = buffer.getStridesAndOffset();
  strides.push_back(offset);
  return Shape(ArrayRef(strides));
}

LayoutAttr qnt::getLayoutAttr(Type type) {
  auto quantized = dyn_cast<QuantizedTensorType>(type);
  return quantized ? quantized.getLayoutAttr() : nullptr;
}

SmallVector<StoragePart, 4> qnt::getStorageParts(Type type) {
  if (auto quantized = dyn_cast<QuantizedTensorType>(type))
    return quantized.getStorageParts();
  std::optional<ElementKind> kind = getElementKind(type);
  assert(kind && "expected a passable type");
  StoragePart part{"data", *kind, {}};
  for (int64_t axis : llvm::seq<int64_t>(getLogicalShape(type).size()))
    part.extents.push_back({axis, 1});
  return {part};
}

LogicalResult SchemeAttr::verify(ErrorEmitter emitError, Scheme value) {
  return report(checkScheme(value), emitError);
}

LogicalResult LayoutAttr::verify(ErrorEmitter emitError, unsigned version, bool,
                                 PanelForm) {
  if (version == PanelLayout::version)
    return success();
  return emitError() << "kernel layout version " << version
                     << " is not this compiler's version "
                     << PanelLayout::version
                     << "; compile again from the weights in their store";
}

LayoutAttr LayoutAttr::get(MLIRContext *context, const PanelLayout &layout) {
  return get(context, PanelLayout::version, layout.kIsLast, layout.form);
}

PanelLayout LayoutAttr::getValue(const Scheme &scheme) const {
  return {scheme, getKIsLast(), getForm()};
}

LogicalResult PlanAttr::verify(ErrorEmitter emitError,
                               ArrayRef<KernelAttr> kernels, bool) {
  unsigned before = 0;
  auto rises = [&](KernelAttr kernel) {
    return std::exchange(before, kernel.getUpTo()) < kernel.getUpTo();
  };
  if (!kernels.empty() && kernels.back().getUpTo() == 0 &&
      llvm::all_of(kernels.drop_back(), rises))
    return success();
  return emitError() << "expected a rising up_to on each kernel but the last";
}

TargetAttr TargetAttr::lookUp(Operation *op) {
  for (Operation *outer = op; outer; outer = outer->getParentOp())
    if (auto target =
            outer->getAttrOfType<TargetAttr>(QntDialect::targetAttrName))
      return target;
  return get(op->getContext(), "", "", "");
}

LogicalResult QuantizedTensorType::verify(ErrorEmitter emitError,
                                          ArrayRef<int64_t> shape,
                                          Type expressedType, SchemeAttr attr,
                                          LayoutAttr layout) {
  const Scheme &scheme = attr.getValue();
  Shape known(shape);
  llvm::replace(known, dynamicExtent, int64_t(1));
  if (!countElements(known))
    return emitError() << "shape " << formatShape(shape)
                       << " must have from 0 to 2^63 - 1 elements";
  if (layout) {
    StringRef reason =
        shape.size() < 2
            ? "it is no matrix"
            : findWhyNoPanels(scheme, layout.getKIsLast(), layout.getForm());
    if (!reason.empty())
      return emitError() << "can't have this kernel layout, because " << reason;
  }
  if (failed(verifyFloatType(expressedType, emitError)))
    return failure();
  return report(checkRank(scheme, shape.size()), emitError);
}

Type QuantizedTensorType::parse(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type expressedType;
  SchemeAttr scheme;
  LayoutAttr layout;
  if (parser.parseLess() || parser.parseDimensionList(shape) ||
      parser.parseType(expressedType) || parser.parseComma() ||
      parser.parseAttribute(scheme) ||
      (succeeded(parser.parseOptionalComma()) &&
       parser.parseAttribute(layout)) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<QuantizedTensorType>(
      loc, parser.getContext(), ArrayRef(shape), expressedType, scheme, layout);
}

void QuantizedTensorType::print(AsmPrinter &printer) const {
  printer << '<';
  printer.printDimensionList(getShape());
  printer << (getRank() ? "x" : "") << getExpressedType() << ", "
          << getSchemeAttr();
  if (getLayoutAttr())
    printer << ", " << getLayoutAttr();
  printer << '>';
}

std::optional<PanelLayout> QuantizedTensorType::getLayout() const {
  if (LayoutAttr layout = getLayoutAttr())
    return layout.getValue(getScheme());
  return std::nullopt;
}

int64_t QuantizedTensorType::getNumDynamicDims() const {
  return llvm::count(getShape(), dynamicExtent);
}

SmallVector<StoragePart, 4> QuantizedTensorType::getStorageParts() const {
  return qnt::getStorageParts(getScheme(), getRank(), getLayout());
}

SmallVector<Type> QuantizedTensorType::getStorageTypes() const {
  SmallVector<Type> types;
  for (const StoragePart &part : getStorageParts())
    types.push_back(getTensorType(getContext(), part.getSpec(getShape())));
  return types;
}
