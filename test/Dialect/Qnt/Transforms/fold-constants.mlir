// RUN: quant-opt %s --qnt-select-kernels --qnt-fold-constants -split-input-file -verify-diagnostics | FileCheck %s

!wide = !qnt.tensor<1x6xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = widened>>
!packed = !qnt.tensor<1x6xf32, #qnt.scheme<bitnet>>

// CHECK-LABEL: @quantize_and_pack
// CHECK-NEXT: %[[Q:.*]] = qnt.constant codes(dense<845> : tensor<1x1xi32>) scales(dense<1.000000e+00> : tensor<f32>)
// CHECK-NEXT: qnt.dequantize %[[Q]]
func.func @quantize_and_pack() -> tensor<1x6xf32> {
  %w = arith.constant dense<[[2.0, -2.0, 0.25, 0.75, -0.75, 0.25]]> : tensor<1x6xf32>
  %q = qnt.quantize %w calibration = abs_mean : (tensor<1x6xf32>) -> !wide
  %p = qnt.pack %q : (!wide) -> !packed
  %f = qnt.dequantize %p : (!packed) -> tensor<1x6xf32>
  return %f : tensor<1x6xf32>
}

// The weights +1, -1, 0, +1, -1, 0 become 2, 0, 1, 2, 0, 1, and padding becomes 1.
// CHECK-LABEL: @repack
// CHECK-NEXT: %[[W:.*]] = qnt.constant codes(dense<{{\[\[\[}}1431655570, 1431655765, {{.*}} : tensor<1x1x16xi32>) {{.*}} #qnt.panels
// CHECK-NEXT: qnt.ternary_matmul %arg0, %[[W]]
func.func @repack(%x: tensor<1x6xf32>) -> tensor<1x1xf32> {
  %c = arith.constant dense<845> : tensor<1x1xi32>
  %s = arith.constant dense<0.5> : tensor<f32>
  %w = qnt.assemble %c scales(%s) : (tensor<1x1xi32>, tensor<f32>) -> !packed
  %y = qnt.ternary_matmul %x, %w transpose_rhs : (tensor<1x6xf32>, !packed) -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}

// -----

func.func @bad_code() -> !qnt.tensor<4xf32, #qnt.scheme<bitnet>> {
  %c = arith.constant dense<2> : tensor<1xi32>
  %s = arith.constant dense<0.5> : tensor<f32>
  // expected-error @below {{the code of element [0] is no value of q2s}}
  %w = qnt.assemble %c scales(%s) : (tensor<1xi32>, tensor<f32>) -> !qnt.tensor<4xf32, #qnt.scheme<bitnet>>
  return %w : !qnt.tensor<4xf32, #qnt.scheme<bitnet>>
}
