// RUN: quant-opt %s --qnt-hoist-weights -split-input-file -verify-diagnostics | FileCheck %s --enable-var-scope=false

!x = tensor<1x64xf32>
!f = tensor<8x64xf32>
!w = !qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>

// CHECK-LABEL: func @decode(
// CHECK-LABEL: func @decode_prepack(%arg0: tensor<8x64xf32> {qnt.weight = "wq"})
// CHECK-SAME: {qnt.prepacked = [[KEY:-?[0-9]+]] : i64}
// CHECK-NEXT: %[[W:.*]] = qnt.quantize %arg0
// CHECK-NEXT: return %[[W]]
// CHECK: func @decode_prepacked(%arg0: {{.*}} {qnt.prepacked = [[KEY]] : i64}, %arg1: tensor<1x64xf32>)
// CHECK-NEXT: qnt.ternary_matmul %arg1, %arg0
func.func @decode(%x: !x, %f: !f {qnt.weight = "wq"}) -> tensor<1x8xf32> {
  %w = qnt.quantize %f : (!f) -> !w
  %y = qnt.ternary_matmul %x, %w transpose_rhs : (!x, !w) -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}

// The same work on the same weight has the same fingerprint, and other work doesn't.
// CHECK: func @same_prepack({{.*}} {qnt.prepacked = [[KEY]] : i64}
func.func @same(%f: !f {qnt.weight = "wq"}) -> !w {
  %w = qnt.quantize %f : (!f) -> !w
  return %w : !w
}

// CHECK: func @other_prepack(
// CHECK-NOT: [[KEY]]
func.func @other(%f: !f {qnt.weight = "wq"}) -> !w {
  %w = qnt.quantize %f calibration = abs_mean : (!f) -> !w
  return %w : !w
}

// -----

// expected-error @below {{weight "w" names two different arguments}}
// expected-note @below {{the other one}}
func.func @twice(%a: f32 {qnt.weight = "w"}, %b: f32 {qnt.weight = "w"}) {
  return
}

// -----

func.func @f(%a: f32 {qnt.weight}) {
  return
}
// expected-error @below {{the name @f_prepack is needed for the weights of @f}}
func.func private @f_prepack()
