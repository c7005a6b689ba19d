// RUN: quant-opt %s --resolve-shaped-type-result-dims --canonicalize --cse | FileCheck %s

!w = !qnt.tensor<?x64xf32, #qnt.scheme<int4>>

// CHECK-LABEL: @extents
// CHECK-NOT: qnt.matmul
// CHECK-DAG: %[[M:.*]] = tensor.dim %arg0
// CHECK-DAG: %[[N:.*]] = qnt.dim %arg1 axis = 0
// CHECK-DAG: %[[BOTH:.*]] = arith.addi %[[M]], %[[N]]
// CHECK: return %[[M]], %[[N]], %[[BOTH]], %[[N]]
func.func @extents(%x: tensor<?x64xf32>, %w: !w) -> (index, index, index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = qnt.matmul %x, %w transpose_rhs : (tensor<?x64xf32>, !w) -> tensor<?x?xf32>
  %f = qnt.dequantize %w : (!w) -> tensor<?x64xf32>
  %both = qnt.concat %x, %f axis = 0 : (tensor<?x64xf32>, tensor<?x64xf32>) -> tensor<?x64xf32>
  %codes, %scales = qnt.disassemble %w : (!w) -> (tensor<?x8xi32>, tensor<?x2xf16>)
  %m = tensor.dim %y, %c0 : tensor<?x?xf32>
  %n = tensor.dim %y, %c1 : tensor<?x?xf32>
  %b = tensor.dim %both, %c0 : tensor<?x64xf32>
  %s = tensor.dim %scales, %c0 : tensor<?x2xf16>
  return %m, %n, %b, %s : index, index, index, index
}
