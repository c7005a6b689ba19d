// RUN: quant-opt %s --qnt-split-types --canonicalize | FileCheck %s --implicit-check-not=qnt.

!q = !qnt.tensor<8x?xf32, #qnt.scheme<bitnet>>

// The codes, the scale, and then the dynamic extent.
// CHECK-LABEL: func private @callee(tensor<8x?xi32>, tensor<f32>, index) -> (tensor<8x?xi32>, tensor<f32>, index)
func.func private @callee(!q) -> !q

// CHECK-LABEL: @branch(%arg0: i1, %arg1: tensor<8x?xi32>, %arg2: tensor<f32>, %arg3: index)
// CHECK: %[[R:.*]]:3 = scf.if %arg0
// CHECK: call @callee(%arg1, %arg2, %arg3)
// CHECK: return %[[R]]#0, %[[R]]#1, %[[R]]#2
func.func @branch(%c: i1, %q: !q) -> !q {
  %r = scf.if %c -> !q {
    %called = func.call @callee(%q) : (!q) -> !q
    scf.yield %called : !q
  } else {
    scf.yield %q : !q
  }
  return %r : !q
}
