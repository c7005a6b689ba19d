// RUN: quant-run %s --target=reference | FileCheck %s
// RUN: quant-run %s --target=cpu | FileCheck %s
// RUN: quant-opt %s --qnt-generalize --canonicalize | FileCheck %s --check-prefix=LENIENT
// RUN: quant-opt %s --qnt-generalize --qnt-to-linalg | FileCheck %s --check-prefix=PORTABLE
// RUN: quant-opt %s --qnt-generalize --qnt-to-linalg | quant-run - | FileCheck %s

// A pad reads outside its source, which stays harmless when the cast folds.
// LENIENT-LABEL: @pad
// LENIENT: tensor.extract %arg0{{.*}} {qnt.lenient}
// PORTABLE-LABEL: @pad
// PORTABLE: %[[AT:.*]] = arith.minui
// PORTABLE: tensor.extract %arg0[%[[AT]]]
func.func @pad(%x: tensor<3xf32>) -> tensor<?xf32> {
  %hidden = tensor.cast %x : tensor<3xf32> to tensor<?xf32>
  %nine = arith.constant 9.0 : f32
  %y = tensor.pad %hidden low[1] high[1] {
  ^bb0(%at: index):
    tensor.yield %nine : f32
  } : tensor<?xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK: dense<[9.0{{0*}}e+00, 1.0{{0*}}e+00, 2.0{{0*}}e+00, 3.0{{0*}}e+00, 9.0{{0*}}e+00]>
// CHECK-NEXT: dense<[0, 4, 0]>
func.func @main() -> (tensor<?xf32>, tensor<3xi32>) {
  %x = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %padded = call @pad(%x) : (tensor<3xf32>) -> tensor<?xf32>
  // Upstream folds this to `%a`, which the subtraction isn't given.
  %four = arith.constant dense<4> : tensor<1xi32>
  %zeros = arith.constant dense<0> : tensor<3xi32>
  %same = linalg.map ins(%four, %four : tensor<1xi32>, tensor<1xi32>) outs(%four : tensor<1xi32>)
      (%a: i32, %b: i32, %unused: i32) {
    %sum = arith.addi %a, %b : i32
    %difference = arith.subi %sum, %b : i32
    linalg.yield %difference : i32
  }
  %inserted = tensor.insert_slice %same into %zeros[1] [1] [1] : tensor<1xi32> into tensor<3xi32>
  return %padded, %inserted : tensor<?xf32>, tensor<3xi32>
}
