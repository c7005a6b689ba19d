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
