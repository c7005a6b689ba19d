//===- Qnt.cpp - The C interface to the dialect and the compiler ----------===//

#include "qnt/CAPI/Qnt.h"

#include "Dialect/Qnt/IR/SchemeOptions.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Registration.h"
#include "mlir/CAPI/Support.h"
#include "qnt/Driver/Executable.h"

using namespace mlir;
using namespace mlir::qnt;

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(Qnt, qnt, QntDialect)
DEFINE_C_API_PTR_METHODS(MlirQntExecutable, Executable)

static const Scheme &getScheme(MlirAttribute scheme) {
  return cast<SchemeAttr>(unwrap(scheme)).getValue();
}

static QuantizedTensorType getTensor(MlirType type) {
  return cast<QuantizedTensorType>(unwrap(type));
}

void mlirQntRegisterDialects(MlirDialectRegistry registry) {
  registerDialects(*unwrap(registry));
  registerKernelFolding(*unwrap(registry));
}

void mlirQntRegisterPasses() {
  static std::once_flag once;
  std::call_once(once, registerPassesAndPipelines);
}

MlirAttribute mlirQntSchemeAttrParse(MlirContext context, MlirStringRef text) {
  Expected<SchemeAttr> scheme = parseScheme(unwrap(text), unwrap(context));
  if (scheme)
    return wrap(*scheme);
  emitError(UnknownLoc::get(unwrap(context)), toString(scheme.takeError()));
  return {nullptr};
}

bool mlirAttributeIsAQntScheme(MlirAttribute attribute) {
  return isa_and_present<SchemeAttr>(unwrap(attribute));
}

unsigned mlirQntSchemeAttrGetBits(MlirAttribute scheme) {
  return getScheme(scheme).getValueInfo().bits;
}

unsigned mlirQntSchemeAttrGetValuesPerUnit(MlirAttribute scheme) {
  return getScheme(scheme).getValuesPerUnit();
}

double mlirQntSchemeAttrGetMin(MlirAttribute scheme) {
  return getScheme(scheme).getValueInfo().min;
}

double mlirQntSchemeAttrGetMax(MlirAttribute scheme) {
  return getScheme(scheme).getValueInfo().max;
}

int64_t mlirQntSchemeAttrGetBlockSize(MlirAttribute scheme) {
  return getScheme(scheme).getBlockSize().value_or(0);
}

MlirType mlirQntTensorTypeGet(MlirLocation loc, intptr_t rank,
                              const int64_t *shape, MlirType expressedType,
                              MlirAttribute scheme) {
  auto emit = [&] { return emitError(unwrap(loc)); };
  if (!mlirAttributeIsAQntScheme(scheme)) {
    emit() << "expected a #qnt.scheme";
    return {nullptr};
  }
  return wrap(QuantizedTensorType::getChecked(
      emit, unwrap(loc).getContext(), ArrayRef(shape, rank),
      unwrap(expressedType), cast<SchemeAttr>(unwrap(scheme)), LayoutAttr()));
}

bool mlirTypeIsAQntTensor(MlirType type) {
  return isa_and_present<QuantizedTensorType>(unwrap(type));
}

intptr_t mlirQntTensorTypeGetRank(MlirType type) {
  return getTensor(type).getRank();
}

int64_t mlirQntTensorTypeGetDimSize(MlirType type, intptr_t axis) {
  return getTensor(type).getShape()[axis];
}

MlirType mlirQntTensorTypeGetExpressedType(MlirType type) {
  return wrap(getTensor(type).getExpressedType());
}

MlirAttribute mlirQntTensorTypeGetScheme(MlirType type) {
  return wrap(getTensor(type).getSchemeAttr());
}

intptr_t mlirQntTensorTypeGetNumStorageTypes(MlirType type) {
  return intptr_t(getTensor(type).getStorageTypes().size());
}

MlirType mlirQntTensorTypeGetStorageType(MlirType type, intptr_t index) {
  return wrap(getTensor(type).getStorageTypes()[index]);
}

MlirQntExecutable mlirQntExecutableCreate(MlirModule module,
                                          MlirStringRef function,
                                          MlirStringRef target,
                                          MlirStringRef machine) {
  auto entry = unwrap(module).lookupSymbol<func::FuncOp>(unwrap(function));
  Location loc = unwrap(module).getLoc();
  if (!entry || entry.isExternal()) {
    emitError(loc, "the module defines no function @") << unwrap(function);
    return {nullptr};
  }
  if (!llvm::is_contained({"cpu", "portable", "cuda"}, unwrap(target))) {
    emitError(loc, "unknown target '")
        << unwrap(target) << "'; expected cpu, portable or cuda";
    return {nullptr};
  }
  CompileOptions options;
  options.onDevice = unwrap(target) == "cuda";
  options.isPortable = unwrap(target) == "portable";
  if (machine.length)
    (options.onDevice ? options.chip : options.cpu) = unwrap(machine);
  DialectRegistry registry;
  registerDialects(registry);
  loc.getContext()->appendDialectRegistry(registry);
  return wrap(Executable::compile(entry, options).release());
}

void mlirQntExecutableDestroy(MlirQntExecutable executable) {
  delete unwrap(executable);
}

MlirQntFunction mlirQntExecutableLookup(MlirQntExecutable executable,
                                        MlirStringRef name) {
  return unwrap(executable)->lookup(unwrap(name));
}
