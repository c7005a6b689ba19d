// RUN: quant-opt %s --qnt-carry-in-buffers --canonicalize | FileCheck %s

// CHECK-LABEL: @loop
// CHECK: qnt.claim %arg0 : tensor<4xf32> to memref<4xf32>
// CHECK: scf.for %{{[a-z0-9]*}} = %c0 to %arg1 step %c1 {
// CHECK: %[[NEXT:.*]] = arith.addf
// CHECK: qnt.assign(%[[NEXT]]) into(
func.func @loop(%x: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%sofar = %x) -> tensor<4xf32> {
    %next = arith.addf %sofar, %x : tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}

!q = !qnt.tensor<?xf32, #qnt.scheme<int8>>

// CHECK-LABEL: @branch
// CHECK: scf.if %arg0 -> (tensor<?xi8>, tensor<1xf32>, index)
func.func @branch(%c: i1, %a: tensor<?xf32>, %b: !q) -> !q {
  %y = scf.if %c -> !q {
    %new = qnt.quantize %a : (tensor<?xf32>) -> !q
    scf.yield %new : !q
  } else {
    scf.yield %b : !q
  }
  return %y : !q
}
