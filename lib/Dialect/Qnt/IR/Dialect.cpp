//===- Dialect.cpp - The qnt dialect --------------------------------------===//

#include "Constants.h"
#include "Donation.h"
#include "Layout.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/ViewLikeInterface.h"
#include "mlir/Transforms/InliningUtils.h"

#include "qnt/Dialect/IR/Dialect.cpp.inc"

using namespace mlir;
using namespace mlir::qnt;

namespace {
struct QntInlinerInterface : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};
} // namespace

void QntDialect::initialize() {
  registerAttributes();
  registerTypes();
  addOperations<
#define GET_OP_LIST
#include "qnt/Dialect/IR/Ops.cpp.inc"
      >();
  registerHostOps();
  registerStorageOps();
  registerBytecodeInterface();
  addInterfaces<QntInlinerInterface>();
}

Operation *QntDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                           Type type, Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

static bool isFingerprint(NamedAttribute attribute) {
  auto value = dyn_cast<IntegerAttr>(attribute.getValue());
  return attribute.getName() == QntDialect::prepackedAttrName && value &&
         value.getType().isSignlessInteger(64);
}

static bool isName(NamedAttribute attribute) {
  return attribute.getName() == QntDialect::nameAttrName &&
         isa<StringAttr>(attribute.getValue());
}

LogicalResult QntDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                   unsigned argument,
                                                   NamedAttribute attribute) {
  if (attribute.getName() == sizingAttrName || isFingerprint(attribute) ||
      isName(attribute))
    return success();
  if (attribute.getName() == donateAttrName)
    return verifyDonation(cast<FunctionOpInterface>(op), argument);
  if (attribute.getName() == weightAttrName &&
      isa<UnitAttr, StringAttr>(attribute.getValue()))
    return success();
  if (auto axis = dyn_cast<IntegerAttr>(attribute.getValue());
      axis && attribute.getName() == shareAttrName &&
      axis.getValue().ult(
          getLogicalShape(
              cast<FunctionOpInterface>(op).getArgumentTypes()[argument])
              .size()))
    return success();
  return op->emitOpError()
         << "argument " << argument << " has attribute " << attribute.getName()
         << " = " << attribute.getValue()
         << "; expected {qnt.weight}, {qnt.weight = "
            "\"name\"}, {qnt.donate = RESULT} or {qnt.name = \"name\"}";
}

LogicalResult QntDialect::verifyRegionResultAttribute(
    Operation *op, unsigned, unsigned result, NamedAttribute attribute) {
  if (isFingerprint(attribute) || isName(attribute))
    return success();
  return op->emitOpError() << "result " << result << " has attribute "
                           << attribute.getName()
                           << "; expected {qnt.name = \"name\"}";
}

LogicalResult QntDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  if (attribute.getName() == entryAttrName ||
      attribute.getName() == prepackedAttrName ||
      attribute.getName() == lenientAttrName ||
      (attribute.getName() == metadataAttrName &&
       isa<DictionaryAttr>(attribute.getValue())) ||
      (attribute.getName() == checkLossAttrName && isa<QuantizeOp>(op) &&
       isa<StringAttr>(attribute.getValue())) ||
      (attribute.getName() == targetAttrName &&
       isa<TargetAttr>(attribute.getValue())) ||
      (attribute.getName() == planAttrName &&
       isa<PlanAttr>(attribute.getValue())))
    return success();
  return op->emitOpError() << "has unknown attribute " << attribute.getName()
                           << "; {qnt.weight} belongs on a function's argument";
}

/// ODS would want an optional attribute's `#qnt.` prefix.
template <typename Attr>
static ParseResult parseOption(OpAsmParser &parser, Attr &option) {
  return parser.parseCustomAttributeWithFallback(option);
}

template <typename Attr>
static void printOption(OpAsmPrinter &printer, Operation *, Attr option) {
  printer << stringifyEnum(option.getValue());
}

#include "qnt/Dialect/IR/Interfaces.cpp.inc"

namespace mlir::qnt {
/// ODS reads the `operandSegmentSizes` of `quantize` through this. Its generic
/// form had four of them before it took `importance`.
static LogicalResult
convertFromAttribute(std::array<int32_t, 5> &sizes, Attribute attribute,
                     function_ref<InFlightDiagnostic()> emit) {
  auto given = dyn_cast<DenseI32ArrayAttr>(attribute);
  return mlir::convertFromAttribute(
      MutableArrayRef<int32_t>(sizes).drop_back(given && given.size() == 4),
      attribute, emit);
}
} // namespace mlir::qnt

#define GET_OP_CLASSES
#include "qnt/Dialect/IR/Ops.cpp.inc"
