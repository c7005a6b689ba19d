// RUN: quant-opt %s --qnt-expand-host-floats | FileCheck %s

// CHECK-LABEL: @halves
// CHECK-NOT: arith.addf {{.*}} : bf16
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.bitcast {{.*}} : i16 to bf16
func.func @halves(%a: bf16, %b: bf16) -> bf16 {
  %sum = arith.addf %a, %b : bf16
  return %sum : bf16
}

// CHECK-LABEL: @signed_zeros
// CHECK: llvm.call_intrinsic "llvm.maximum"
func.func @signed_zeros(%a: f32, %b: f32) -> f32 {
  %most = arith.maximumf %a, %b : f32
  return %most : f32
}
