// RUN: quant-opt %s --convert-elementwise-to-linalg --qnt-fuse-elementwise | FileCheck %s

// CHECK: linalg.generic
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.addf
// CHECK-NEXT: math.exp
// CHECK-NOT: linalg.generic
func.func @chain(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %sum = arith.addf %x, %y : tensor<4xf32>
  %power = math.exp %sum : tensor<4xf32>
  return %power : tensor<4xf32>
}
