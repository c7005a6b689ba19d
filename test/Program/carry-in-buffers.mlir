// RUN: quant-opt %s --qnt-carry-in-buffers --canonicalize | FileCheck %s

// CHECK-LABEL: @loop
// CHECK: %[[BUFFER:.*]] = memref.alloc() : memref<4xf32>
// CHECK: materialize_in_destination %arg0
// CHECK: scf.for %{{[a-z0-9]*}} = %c0 to %arg1 step %c1 {
// CHECK: %[[NEXT:.*]] = arith.addf
// CHECK: materialize_in_destination %[[NEXT]]
func.func @loop(%x: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%sofar = %x) -> tensor<4xf32> {
    %next = arith.addf %sofar, %x : tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @branch
// CHECK: scf.if %arg0 -> (!llvm.ptr, index)
func.func @branch(%c: i1, %a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %y = scf.if %c -> tensor<?xf32> {
    %sum = arith.addf %a, %a : tensor<?xf32>
    scf.yield %sum : tensor<?xf32>
  } else {
    scf.yield %b : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}
