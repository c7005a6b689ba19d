// RUN: quant-opt %s --qnt-hoist-weights --qnt-apply-calling-convention | FileCheck %s

!q = !qnt.tensor<8x?xf32, #qnt.scheme<bitnet>>

// The context; the codes, the scale and N; x; then the output and its N.
// CHECK-LABEL: func @f(%arg0: !llvm.ptr {qnt.sizing}, %arg1: !llvm.ptr, %arg2: !llvm.ptr, %arg3: index {qnt.sizing}, %arg4: !llvm.ptr, %arg5: !llvm.ptr, %arg6: index) -> index
// CHECK: qnt.host.require {{.*}} "extent 1 of input 0 must be at least"
// CHECK: qnt.host.buffer %arg1[%{{.*}}] : !llvm.ptr to memref<8x?xi32>
// CHECK: qnt.assemble {{.*}} sizes(%arg3)
// CHECK: %[[OUT:.*]] = qnt.host.buffer %arg5
// CHECK: materialize_in_destination %{{.*}} in writable %[[OUT]]
// CHECK: qnt.host.require {{.*}} "extent 1 of output 0 must be"(%arg6,

// CHECK-LABEL: func @f_prepack(
// CHECK-COUNT-2: qnt.host.prepacked_reserve
// CHECK-LABEL: func @f_prepacked(
// CHECK: qnt.host.prepacked_data %arg1,
// CHECK: qnt.host.prepacked_extent %arg1,
func.func @f(%q: !q {qnt.weight}, %x: tensor<1x8xf32>) -> tensor<1x?xf32> {
  %y = qnt.ternary_matmul %x, %q : (tensor<1x8xf32>, !q) -> tensor<1x?xf32>
  return %y : tensor<1x?xf32>
}
