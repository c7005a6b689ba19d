// RUN: test-version-1-c 2>&1 | FileCheck %s
//
// A program against version 1 of the C API. Never change it.

#include "mlir-c/BuiltinTypes.h"
#include "mlir-c/Pass.h"
#include "qnt/CAPI/Qnt.h"

#include <stdio.h>

static const char *const layer =
    "func.func @f(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {"
    "  %w = arith.constant dense<[[127.0, 1.0], [2.2, 127.0]]> : "
    "tensor<2x2xf32>"
    "  %y = qnt.matmul %x, %w transpose_rhs"
    "      : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>"
    "  return %y : tensor<1x2xf32>"
    "}";

static MlirStringRef text(const char *string) {
  return mlirStringRefCreateFromCString(string);
}

static void print(MlirStringRef part, void *unused) {
  fwrite(part.data, 1, part.length, stderr);
}

static void showTypes(MlirContext context) {
  MlirAttribute scheme = mlirQntSchemeAttrParse(context, text("nvfp4"));
  // CHECK: 4 2 -6 6 16
  fprintf(stderr, "%u %u %g %g %d\n", mlirQntSchemeAttrGetBits(scheme),
          mlirQntSchemeAttrGetValuesPerUnit(scheme),
          mlirQntSchemeAttrGetMin(scheme), mlirQntSchemeAttrGetMax(scheme),
          (int)mlirQntSchemeAttrGetBlockSize(scheme));
  int64_t shape[] = {mlirShapedTypeGetDynamicSize(), 100};
  MlirLocation loc = mlirLocationUnknownGet(context);
  MlirType type =
      mlirQntTensorTypeGet(loc, 2, shape, mlirF32TypeGet(context), scheme);
  // CHECK: 1 2 100 1 3
  fprintf(stderr, "%d %d %d %d %d\n", mlirTypeIsAQntTensor(type),
          (int)mlirQntTensorTypeGetRank(type),
          (int)mlirQntTensorTypeGetDimSize(type, 1),
          mlirAttributeEqual(mlirQntTensorTypeGetScheme(type), scheme),
          (int)mlirQntTensorTypeGetNumStorageTypes(type));
  // CHECK: tensor<?x7xf8E4M3FN>
  mlirTypeDump(mlirQntTensorTypeGetStorageType(type, 1));
  // CHECK: [V9]
  // CHECK: can't use the scheme 'int3'
  // CHECK: refused 1 1
  type = mlirQntTensorTypeGet(loc, 2, shape, mlirF64TypeGet(context), scheme);
  scheme = mlirQntSchemeAttrParse(context, text("int3"));
  fprintf(stderr, "refused %d %d\n", mlirTypeIsNull(type),
          mlirAttributeIsNull(scheme));
}

static void compileAndRun(MlirModule module, const char *target) {
  MlirQntExecutable executable =
      mlirQntExecutableCreate(module, text("f"), text(target), text(""));
  if (mlirQntExecutableIsNull(executable))
    return;
  float x[] = {1, 10}, y[2];
  qnt_context *context = qnt_context_create();
  uint64_t slots[] = {(uintptr_t)context, (uintptr_t)x, (uintptr_t)y};
  qnt_status status = mlirQntExecutableLookup(executable, text("f"))(slots);
  fprintf(stderr, "%s: %d %g %g\n", target, status, y[0], y[1]);
  qnt_context_destroy(context);
  mlirQntExecutableDestroy(executable);
}

int main(void) {
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  mlirQntRegisterDialects(registry);
  MlirContext context = mlirContextCreateWithRegistry(registry, true);
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__qnt__(), context);
  showTypes(context);

  mlirQntRegisterPasses();
  MlirModule module = mlirModuleCreateParse(context, text(layer));
  MlirPassManager passes = mlirPassManagerCreate(context);
  mlirOpPassManagerAddPipeline(mlirPassManagerGetAsOpPassManager(passes),
                               text("qnt-quantize-weights{scheme=int8}"), print,
                               NULL);
  mlirPassManagerRunOnOp(passes, mlirModuleGetOperation(module));
  // CHECK: cpu: 0 137 1272
  // CHECK: portable: 0 137 1272
  // CHECK: unknown target 'tpu'
  compileAndRun(module, "cpu");
  compileAndRun(module, "portable");
  compileAndRun(module, "tpu");

  mlirPassManagerDestroy(passes);
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
  mlirDialectRegistryDestroy(registry);
  return 0;
}
