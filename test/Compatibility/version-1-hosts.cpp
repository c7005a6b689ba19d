// RUN: test-version-1-hosts | FileCheck %s
//
// The parts of version 1 of the C++ API that only hosts call. Never change it.

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Parser/Parser.h"
#include "qnt/Driver/Executable.h"
#include "qnt/Target/GpuTarget.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr StringLiteral layer = R"(
!w = tensor<2x2xf32>
!q = !qnt.tensor<2x2xf32, #qnt.scheme<int8>>
!x = tensor<1x2xf32>
func.func @f(%x: !x, %w: !w {qnt.weight}) -> !x {
  %q = qnt.quantize %w : (!w) -> !q
  %y = qnt.matmul %x, %q transpose_rhs : (!x, !q) -> !x
  return %y : !x
})";

static HostValue borrow(ArrayRef<float> matrix) {
  return HostValue::plain(
      HostTensor::borrow({{int64_t(matrix.size() / 2), 2}, ElementKind::F32},
                         reinterpret_cast<const char *>(matrix.data())));
}

static void callInPlace(func::FuncOp function) {
  std::unique_ptr<Executable> executable =
      Executable::compile(function, CompileOptions());
  RuntimeHandle<qnt_context> runtime = cantFail(createContext(1));
  RuntimeHandle<qnt_prepacked> weights(qnt_prepacked_create(),
                                       qnt_prepacked_destroy);
  std::array<float, 2> x = {1, 10};
  std::array<float, 4> w = {127, 1, 2, 127};
  HostValues inputs = {borrow(x), borrow(w)};
  cantFail(
      Call::prepackInPlace(*executable, runtime.get(), inputs, weights.get()));
  Call call = cantFail(Call::prepareInPlace(*executable, runtime.get(), inputs,
                                            HostTensor::create, weights.get()));
  // The weights were copied, and the activations weren't.
  w.fill(0);
  x[0] = 2;
  cantFail(check(runtime.get(), call.run()));
  const HostTensor &y = call.getOutputsInPlace()[0].parts[0];
  // CHECK: 264 1274
  for (int64_t index : {0, 1})
    llvm::outs() << int(llvm::bit_cast<float>(uint32_t(y.getBits(index))))
                 << " ";
}

static void emitBulkCopy(func::FuncOp function) {
  GpuTarget gpu = cantFail(GpuTarget::create("sm_90a"));
  Emitter e(function.front().getTerminator(), gpu);
  auto getNull = [&](unsigned space) {
    return Pointer(e.wrap(LLVM::ZeroOp::create(
                       e, e.getType<LLVM::LLVMPointerType>(space))),
                   e.i8);
  };
  Pointer global = getNull(0), shared = getNull(3), barrier = shared + 64;
  Exprs sums = {e.constant(e.f32, 0)};
  // CHECK: fence.proxy.async
  gpu.publishBarriers(e);
  // CHECK: expect_tx{{.*}} 48;
  // CHECK: cp.async.bulk.shared{{.*}} 48,
  gpu.startBulkCopy(shared, global, 48, barrier);
  // CHECK: mbarrier.arrive.shared
  gpu.arrive(barrier);
  // CHECK: wgmma.wait_group.sync.aligned 0;", "=f,0,r,
  gpu.finishMultiplying(sums, e.constant(e.i32, 1));
  llvm::outs() << function << "\n";
}

int main() {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.loadDialect<LLVM::LLVMDialect>();
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(layer, &context);
  auto function = module->lookupSymbol<func::FuncOp>("f");
  callInPlace(function);
  emitBulkCopy(function);
  return 0;
}
