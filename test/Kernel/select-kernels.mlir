// RUN: quant-opt %s --qnt-select-kernels="cpu=x86-64-v3 triple=x86_64-linux-gnu" | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: quant-opt %s --qnt-select-kernels="cpu=znver4 triple=x86_64-linux-gnu" | FileCheck %s --check-prefixes=CHECK,VNNI
// RUN: quant-opt %s --qnt-select-kernels=chip=sm_90 | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: quant-opt %s --qnt-explain="cpu=x86-64-v3 triple=x86_64-linux-gnu" -verify-diagnostics

!a = !qnt.tensor<?x2560xf32, #qnt.scheme<int8>>
!w = !qnt.tensor<512x2560xf32, #qnt.scheme<bitnet>>
!odd = !qnt.tensor<512x2560xf32, #qnt.scheme<value = q2s, level = block<[100]>, scale = f32, store = packed_u32>>
!y = tensor<?x512xf32>

// CHECK-LABEL: @weights_are_repacked_once
// CHECK: %[[W:.*]] = qnt.repack %arg2 : {{.*}} #qnt.panels<version = 3, k_is_last = true>
// CHECK-NEXT: qnt.ternary_matmul %arg0, %[[W]]
// AVX2-SAME: #qnt.plan<[<family = "dot", rows = 4, columns = 16, up_to = 14>, <family = "table"
// VNNI-SAME: #qnt.plan<[<family = "dot", rows = 8, columns = 32>]>
// GPU-SAME: #qnt.plan<[<family = "vector", rows = 1, {{[^>]*}} up_to = 1>,
// GPU-SAME: family = "batch"
// GPU-SAME: family = "prefill"
// CHECK-NEXT: qnt.ternary_matmul %arg1, %[[W]]
func.func @weights_are_repacked_once(%a: !a, %x: tensor<1x2560xf32>, %w: !w {qnt.weight}) -> (!y, !y) {
  // expected-remark @below {{int8 dot kernel with 4x16 tiles up to 14 rows, then the table kernel; weights repacked at load}}
  %y = qnt.ternary_matmul %a, %w transpose_rhs : (!a, !w) -> !y
  // expected-remark @below {{f32 lookup kernel with 1x32 tiles; weights repacked at load}}
  %z = qnt.ternary_matmul %x, %w transpose_rhs : (tensor<1x2560xf32>, !w) -> !y
  return %y, %z : !y, !y
}

// CHECK-LABEL: @other_operands_stay_in_their_store
// CHECK-NEXT: qnt.ternary_matmul %arg0, %arg1 {{.*}} #qnt.plan
func.func @other_operands_stay_in_their_store(%a: !a, %w: !odd) -> !y {
  // expected-remark @below {{weights in their store}}
  // expected-note @below {{make them constant, or mark their arguments {qnt.weight}}}
  // expected-note @below {{a scale changes every 100 elements of K}}
  %y = qnt.ternary_matmul %a, %w transpose_rhs : (!a, !odd) -> !y
  return %y : !y
}

!int4 = !qnt.tensor<512x2560xf32, #qnt.scheme<int4>>
!fp8 = !qnt.tensor<512x2560xf32, #qnt.scheme<fp8>>

// CHECK-LABEL: @other_formats
// AVX2: qnt.repack %arg2 : {{.*}} k_is_last = true, form = bytes>
// AVX2: qnt.matmul {{.*}} #qnt.plan<[<family = "dot", rows = 4, columns = 16>]>
// AVX2: qnt.matmul {{.*}} #qnt.plan<[<family = "fma", rows = 8, columns = 16, up_to = 23>, <family = "staged">]>
// VNNI: qnt.matmul {{.*}} #qnt.plan<[<family = "dot", rows = 8, columns = 32, up_to = 95>, <family = "staged-dot", rows = 6, columns = 32>]>
// GPU: qnt.matmul {{.*}}<family = "batch"
// GPU-NEXT: qnt.matmul %arg0, %{{[0-9]+}} transpose_rhs {{.*}} #qnt.plan<[<family = "batch"
func.func @other_formats(%a: !a, %w: !int4 {qnt.weight}, %v: !fp8 {qnt.weight}) -> (!y, !y) {
  // expected-remark @below {{int8 dot kernel with 4x16 tiles; weights repacked at load}}
  %y = qnt.matmul %a, %w transpose_rhs : (!a, !int4) -> !y
  // expected-remark @below {{f32 FMA kernel with 8x16 tiles up to 23 rows, then the staged kernel}}
  // expected-note @below {{the left side is dequantized}}
  %z = qnt.matmul %a, %v transpose_rhs : (!a, !fp8) -> !y
  return %y, %z : !y, !y
}
