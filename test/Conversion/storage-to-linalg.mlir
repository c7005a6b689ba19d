// RUN: quant-opt %s --qnt-to-storage --qnt-storage-to-linalg --canonicalize | FileCheck %s --implicit-check-not=qnt.storage --implicit-check-not=qnt.host

!q = !qnt.tensor<8x64xf32, #qnt.scheme<int8>>

// CHECK-LABEL: @decode
// CHECK: linalg.generic
// CHECK: arith.sitofp
// CHECK: arith.mulf
func.func @decode(%q: !q) -> tensor<8x64xf32> {
  %f = qnt.dequantize %q : (!q) -> tensor<8x64xf32>
  return %f : tensor<8x64xf32>
}

// CHECK-LABEL: @checks_become_assertions
// CHECK: cf.assert {{.*}}K of the left side
// CHECK: linalg.generic {{.*}} "reduction"
func.func @checks_become_assertions(%x: tensor<2x?xf32>, %q: !q) -> tensor<2x8xf32> {
  %y = qnt.matmul %x, %q transpose_rhs : (tensor<2x?xf32>, !q) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}
