// RUN: quant-opt %s --qnt-fold-constants --canonicalize --mlir-elide-resource-strings-if-larger=16 | FileCheck %s

!q = !qnt.tensor<1x256xf32, #qnt.scheme<int8>>
!big = !qnt.tensor<4096x256xf32, #qnt.scheme<int8>>

// CHECK-LABEL: @layout_ops_fold
// CHECK-NEXT: qnt.constant codes(dense<{{\[\[}}127, 64]]>
// CHECK-NEXT: return
func.func @layout_ops_fold() -> !qnt.tensor<1x2xf32, #qnt.scheme<int8>> {
  %f = arith.constant dense<[[0.5, 1.0]]> : tensor<1x2xf32>
  %q = qnt.quantize %f : (tensor<1x2xf32>) -> !qnt.tensor<1x2xf32, #qnt.scheme<int8>>
  %r = qnt.flip %q axes = [1] : (!qnt.tensor<1x2xf32, #qnt.scheme<int8>>) -> !qnt.tensor<1x2xf32, #qnt.scheme<int8>>
  return %r : !qnt.tensor<1x2xf32, #qnt.scheme<int8>>
}

// CHECK-LABEL: @what_would_grow_stays
// CHECK: qnt.constant
// CHECK-NEXT: qnt.expand
// CHECK-NEXT: qnt.dequantize
// CHECK-NEXT: qnt.quantize
func.func @what_would_grow_stays() -> (!big, tensor<1x256xf32>, !big) {
  %splat = arith.constant dense<1.0> : tensor<4096x256xf32>
  %f = arith.constant dense<1.0> : tensor<1x256xf32>
  %q = qnt.quantize %f : (tensor<1x256xf32>) -> !q
  %wide = qnt.expand %q : (!q) -> !big
  %floats = qnt.dequantize %q : (!q) -> tensor<1x256xf32>
  %many = qnt.quantize %splat : (tensor<4096x256xf32>) -> !big
  return %wide, %floats, %many : !big, tensor<1x256xf32>, !big
}
