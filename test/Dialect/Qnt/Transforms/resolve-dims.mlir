// RUN: quant-opt %s --qnt-resolve-dims --canonicalize | FileCheck %s

// CHECK-LABEL: @chain(
// CHECK-SAME: %[[X:[^:]*]]: tensor<?x4xf32>
// CHECK: %[[ROWS:.*]] = tensor.dim %[[X]]
// CHECK-NEXT: return %[[ROWS]], %[[ROWS]]
func.func @chain(%x: tensor<?x4xf32>) -> (index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %a = linalg.exp ins(%x : tensor<?x4xf32>) outs(%x : tensor<?x4xf32>) -> tensor<?x4xf32>
  %b = qnt.permute %a axes = [1, 0] : (tensor<?x4xf32>) -> tensor<4x?xf32>
  %rows = tensor.dim %a, %c0 : tensor<?x4xf32>
  %columns = tensor.dim %b, %c1 : tensor<4x?xf32>
  return %rows, %columns : index, index
}
