// RUN: quant-opt %s --qnt-pass-addresses | FileCheck %s

// CHECK-LABEL: @branch
// CHECK: %[[CHOSEN:.*]]:2 = scf.if %arg0 -> (!llvm.ptr, index)
// CHECK: qnt.host.buffer %[[CHOSEN]]#0[%[[CHOSEN]]#1]
// CHECK: qnt.host.read
func.func @branch(%c: i1, %a: memref<?xf32>, %b: memref<?xf32>, %i: index) -> f32 {
  %y = scf.if %c -> memref<?xf32> {
    scf.yield %a : memref<?xf32>
  } else {
    scf.yield %b : memref<?xf32>
  }
  %v = memref.load %y[%i] : memref<?xf32>
  return %v : f32
}
