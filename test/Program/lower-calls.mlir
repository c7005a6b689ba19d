// RUN: quant-opt %s --qnt-lower-calls | FileCheck %s

// CHECK: llvm.func @twice(!llvm.ptr, !llvm.ptr, i64, !llvm.ptr, i64) -> i32
func.func private @twice(tensor<?xf32>) -> tensor<?xf32>

// CHECK-LABEL: @f
// CHECK: %[[STREAM:.*]] = qnt.host.stream
// CHECK: %[[EXTENT:.*]] = qnt.host.call_extent "twice_extent"
// CHECK: memref.alloc(%[[EXTENT]])
// CHECK: llvm.call @twice(%[[STREAM]],
// CHECK: qnt.host.require {{.*}}the status of @twice
func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = call @twice(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
