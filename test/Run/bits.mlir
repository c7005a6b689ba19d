// RUN: quant-run %s --target=reference | FileCheck %s
// RUN: quant-run %s --target=cpu | FileCheck %s

// CHECK: dense<[1065353216, -1073741824, 0]> : tensor<3xi32>
// CHECK-NEXT: dense<[true, false, true]> : tensor<3xi1>
func.func @main() -> (tensor<3xi32>, tensor<3xi1>) {
  %x = arith.constant dense<[1.0, -2.0, 0.0]> : tensor<3xf32>
  %zero = arith.constant dense<0.0> : tensor<3xf32>
  %bits = tensor.bitcast %x : tensor<3xf32> to tensor<3xi32>
  %signs = arith.cmpf oge, %x, %zero : tensor<3xf32>
  return %bits, %signs : tensor<3xi32>, tensor<3xi1>
}
