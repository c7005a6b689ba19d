// RUN: quant-opt %s --qnt-set-target="cpu=x86-64-v3 triple=x86_64-linux-gnu" --qnt-attach-cpu | FileCheck %s

// An entry must get as far as its check on any CPU, so it names the oldest.
// CHECK: llvm.target_triple = "x86_64-
// CHECK: llvm.func @f({{.*}} target_cpu = "x86-64",
// CHECK: llvm.call @qnt_rt_require_cpu(%arg0,
// CHECK: llvm.call @qnt.body.f(%arg0)
// CHECK: llvm.func internal @kernel() {{.*}} target_cpu = "x86-64-v3"
// CHECK: llvm.func internal @qnt.body.f({{.*}} target_cpu = "x86-64-v3"
llvm.func internal @kernel() {
  llvm.return
}

llvm.func @f(%context: !llvm.ptr) -> i32 attributes {qnt.entry} {
  %ok = llvm.mlir.constant(0 : i32) : i32
  llvm.return %ok : i32
}
