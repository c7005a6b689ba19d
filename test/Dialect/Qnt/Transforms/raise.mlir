// RUN: quant-opt %s --qnt-raise | FileCheck %s
// RUN: quant-opt %s --qnt-raise=linalg-ops=false | FileCheck %s --check-prefix=KEPT

// CHECK-LABEL: @matmul
// CHECK: qnt.matmul %arg0, %arg1 :
// KEPT: linalg.matmul
func.func @matmul(%x: tensor<2x8xf32>, %w: tensor<8x4xf32>) -> tensor<2x4xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x4xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x8xf32>, tensor<8x4xf32>) outs(%zeros : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: @layout
// CHECK: %[[SLICE:.*]] = qnt.slice %arg0 [1, 0] [2, 8] [1, 1]
// CHECK: qnt.reshape %[[SLICE]]
func.func @layout(%x: tensor<4x8xf32>) -> tensor<16xf32> {
  %rows = tensor.extract_slice %x[1, 0] [2, 8] [1, 1] : tensor<4x8xf32> to tensor<2x8xf32>
  %line = tensor.collapse_shape %rows [[0, 1]] : tensor<2x8xf32> into tensor<16xf32>
  return %line : tensor<16xf32>
}
