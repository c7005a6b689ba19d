/*===- Qnt.h - The C interface to the dialect and the compiler ----*- C -*-===*/

#ifndef QNT_CAPI_QNT_H
#define QNT_CAPI_QNT_H

#include "mlir-c/IR.h"
#include "qnt/Runtime/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A function that fails gives null or a failure, and emits a diagnostic. */

MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(Qnt, qnt);

/* Adds the dialect with its interfaces, and all that the pipelines need. */
MLIR_CAPI_EXPORTED void mlirQntRegisterDialects(MlirDialectRegistry registry);
/* Lets mlirParsePassPipeline find every qnt pass and pipeline. */
MLIR_CAPI_EXPORTED void mlirQntRegisterPasses(void);

/* From a preset, a scheme's fields, or a whole #qnt.scheme<...>. */
MLIR_CAPI_EXPORTED MlirAttribute mlirQntSchemeAttrParse(MlirContext context,
                                                        MlirStringRef text);
MLIR_CAPI_EXPORTED bool mlirAttributeIsAQntScheme(MlirAttribute attribute);
MLIR_CAPI_EXPORTED unsigned mlirQntSchemeAttrGetBits(MlirAttribute scheme);
MLIR_CAPI_EXPORTED unsigned
mlirQntSchemeAttrGetValuesPerUnit(MlirAttribute scheme);
MLIR_CAPI_EXPORTED double mlirQntSchemeAttrGetMin(MlirAttribute scheme);
MLIR_CAPI_EXPORTED double mlirQntSchemeAttrGetMax(MlirAttribute scheme);
/* 0 if it depends on the shape. */
MLIR_CAPI_EXPORTED int64_t mlirQntSchemeAttrGetBlockSize(MlirAttribute scheme);

/* Dynamic extents are mlirShapedTypeGetDynamicSize(). */
MLIR_CAPI_EXPORTED MlirType mlirQntTensorTypeGet(MlirLocation loc,
                                                 intptr_t rank,
                                                 const int64_t *shape,
                                                 MlirType expressedType,
                                                 MlirAttribute scheme);
MLIR_CAPI_EXPORTED bool mlirTypeIsAQntTensor(MlirType type);
MLIR_CAPI_EXPORTED intptr_t mlirQntTensorTypeGetRank(MlirType type);
MLIR_CAPI_EXPORTED int64_t mlirQntTensorTypeGetDimSize(MlirType type,
                                                       intptr_t axis);
MLIR_CAPI_EXPORTED MlirType mlirQntTensorTypeGetExpressedType(MlirType type);
MLIR_CAPI_EXPORTED MlirAttribute mlirQntTensorTypeGetScheme(MlirType type);
MLIR_CAPI_EXPORTED intptr_t mlirQntTensorTypeGetNumStorageTypes(MlirType type);
MLIR_CAPI_EXPORTED MlirType mlirQntTensorTypeGetStorageType(MlirType type,
                                                            intptr_t index);

typedef struct MlirQntExecutable {
  void *ptr;
} MlirQntExecutable;

/* Compiles one function into this process, and leaves the module as it is.
 * `target` is cpu, portable or cuda. `machine` is the CPU or the chip, and may
 * be empty. */
MLIR_CAPI_EXPORTED MlirQntExecutable
mlirQntExecutableCreate(MlirModule module, MlirStringRef function,
                        MlirStringRef target, MlirStringRef machine);
MLIR_CAPI_EXPORTED void mlirQntExecutableDestroy(MlirQntExecutable executable);
static inline bool mlirQntExecutableIsNull(MlirQntExecutable executable) {
  return !executable.ptr;
}

/* Takes the context and then each parameter of the calling convention, in the
 * low bits of a slot each. */
typedef qnt_status (*MlirQntFunction)(const uint64_t *slots);

/* Finds f, f_extents or f_workspace. A function with weights has f_prepack and
 * f_prepacked, with theirs, in place of those. Null if there is no such one. */
MLIR_CAPI_EXPORTED MlirQntFunction
mlirQntExecutableLookup(MlirQntExecutable executable, MlirStringRef name);

#ifdef __cplusplus
}
#endif

#endif /* QNT_CAPI_QNT_H */
