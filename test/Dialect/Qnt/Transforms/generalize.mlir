// RUN: quant-opt %s --qnt-generalize | FileCheck %s

// CHECK-LABEL: @pad
// CHECK-NOT: tensor.pad
// CHECK: linalg.generic
// CHECK: tensor.extract %arg0{{.*}} {qnt.lenient}
// CHECK: arith.select
func.func @pad(%x: tensor<4xf32>, %filler: f32) -> tensor<7xf32> {
  %y = tensor.pad %x low[1] high[2] {
  ^bb0(%i: index):
    tensor.yield %filler : f32
  } : tensor<4xf32> to tensor<7xf32>
  return %y : tensor<7xf32>
}

// Only the input's type knows its extent.
// CHECK-LABEL: @softmax
// CHECK-NOT: linalg.softmax
// CHECK: arith.divf
// CHECK: tensor.cast %{{.*}} : tensor<3xf32> to tensor<?xf32>
func.func @softmax(%x: tensor<3xf32>, %out: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.softmax dimension(0) ins(%x : tensor<3xf32>) outs(%out : tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
