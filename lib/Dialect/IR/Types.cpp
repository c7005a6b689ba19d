//===- Types.cpp - Attributes and the tensor type -------------------------===//

#include "qnt/Dialect/IR/Types.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "qnt/Format/Rules.h"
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

LogicalResult KernelAttr::verify(ErrorEmitter emitError, unsigned rows,
                                 unsigned columns, unsigned warps, unsigned,
                                 unsigned, KernelFamily family, unsigned steps,
                                 unsigned upTo, KernelAttr then) {
  auto isWithin = [](unsigned value, unsigned least, unsigned most) {
    return value >= least && value <= most;
  };
  if ((upTo != 0) != bool(then))
    return emitError() << "expected up_to and then together";
  bool isValid = llvm::isPowerOf2_32(columns) && isWithin(warps, 1, 32);
  if (family == KernelFamily::Batch &&
      !(isValid && isWithin(rows, 1, 64) && isWithin(columns, 16, 128) &&
        isWithin(steps, 1, 16)))
    return emitError() << "expected 1 to 64 rows, 16, 32, 64 or 128 columns, 1 "
                          "to 32 warps and 1 to 16 steps";
  bool suitsPrefill = isWithin(rows, 16, 256) && rows % 16 == 0 && warps == 8 &&
                      isWithin(columns, 128, 256) &&
                      rows * columns <= 256 * 128;
  if (family == KernelFamily::Prefill && (!isValid || !suitsPrefill))
    return emitError() << "expected 8 warps, and 128 columns by up to 256 rows "
                          "or 256 by up to 128, in multiples of 16";
  if (family == KernelFamily::Vector &&
      !(isValid && isWithin(rows, 1, 16) && isWithin(columns, 8, 128)))
    return emitError()
           << "expected 1 to 16 rows, 8, 16, 32, 64 or 128 columns, "
              "and 1 to 32 warps";
  return success();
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
    StringRef reason = shape.size() < 2
                           ? "it is no matrix"
                           : findWhyNoPanels(scheme, layout.getDepthIsLast(),
                                             layout.getForm());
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
