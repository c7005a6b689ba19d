// RUN: test-version-1-cpp %S/Inputs/v1/checkpoint.safetensors %t.mlirbc \
// RUN:   | FileCheck %s
//
// A program against version 1 of the C++ API. Never change it.

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "qnt/Checkpoint/Checkpoint.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Dialect/Transforms/Passes.h"
#include "qnt/Driver/Executable.h"
#include "qnt/Driver/Interpreter.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr StringLiteral layer = R"(
func.func @f(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = arith.constant dense<[[127.0, 1.0], [2.2, 127.0]]> : tensor<2x2xf32>
  %y = qnt.matmul %x, %w transpose_rhs
      : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
})";

static void show(StringRef label, const HostValues &values) {
  const auto *y =
      reinterpret_cast<const float *>(values[0].parts[0].getBytes().data());
  llvm::outs() << label << ": " << int(y[0]) << " " << int(y[1]) << "\n";
}

static void showTypes(MLIRContext *context) {
  Scheme scheme = lookupPreset("int4").value_or(Scheme());
  auto type =
      QuantizedTensorType::get(Shape{3, 40}, Float32Type::get(context), scheme);
  // CHECK: 4 bits, 8 a unit: tensor<3x5xi32>, tensor<3x2xf16>
  llvm::outs() << scheme.getValueInfo().bits << " bits, "
               << type.getScheme().getValuesPerUnit() << " a unit: ";
  llvm::interleaveComma(type.getStorageTypes(), llvm::outs());
  llvm::outs() << "\n";
}

static LogicalResult compileAndRun(MLIRContext *context) {
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(layer, context);
  QuantizeWeightsPassOptions options;
  options.scheme = "int8";
  PassManager passes(context);
  passes.addPass(createQuantizeWeightsPass(options));
  if (failed(passes.run(*module)))
    return failure();

  auto function = module->lookupSymbol<func::FuncOp>("f");
  const std::array<float, 2> x = {1, 10};
  HostValue input = HostValue::plain(HostTensor::borrow(
      {{1, 2}, ElementKind::F32}, reinterpret_cast<const char *>(x.data())));
  FailureOr<HostValues> expected = interpret(function, input);
  std::unique_ptr<Executable> executable =
      Executable::compile(function, CompileOptions());
  if (failed(expected) || !executable)
    return failure();
  RuntimeHandle<qnt_context> runtime = cantFail(createContext(2));
  Call call = cantFail(Call::prepare(*executable, runtime.get(), input));
  cantFail(check(runtime.get(), call.run()));
  // CHECK: interpreted: 137 1272
  // CHECK: compiled: 137 1272
  show("interpreted", *expected);
  show("compiled", cantFail(call.getOutputs()));

  OwningOpRef<ModuleOp> portable = module->clone();
  PassManager lowering(context);
  buildToLinalgPipeline(lowering);
  FailureOr<std::string> ptx = compileToPtx(*module, PipelineOptions());
  if (failed(ptx) || failed(lowering.run(*portable)))
    return failure();
  // CHECK: .target sm_90
  // CHECK: linalg.generic
  llvm::outs() << *ptx << *portable << "\n";
  return success();
}

static void convert(StringRef from, StringRef to) {
  cantFail(writeCheckpoint(cantFail(readCheckpoint(from)), to));
  Checkpoint checkpoint = cantFail(readCheckpoint(to));
  // CHECK: q4f is int4
  for (const Entry &entry : checkpoint.entries)
    if (std::optional<Scheme> scheme = cantFail(entry.load()).scheme)
      llvm::outs() << entry.name << " is " << formatScheme(*scheme) << "\n";
}

int main(int argc, char **argv) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.loadDialect<QntDialect>();
  showTypes(&context);
  if (argc != 3 || failed(compileAndRun(&context)))
    return 1;
  convert(argv[1], argv[2]);
  return 0;
}
