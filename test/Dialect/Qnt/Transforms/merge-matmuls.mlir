// RUN: quant-opt %s --split-input-file --qnt-merge-matmuls | FileCheck %s

!w = !qnt.tensor<16x64xf32, #qnt.scheme<int4>>
!x = tensor<?x64xf32>
!y = tensor<?x16xf32>
#same = affine_map<(m, n) -> (m, n)>

// CHECK-LABEL: @side_by_side
// CHECK: %[[JOINED:.*]] = qnt.concat %arg1, %arg2 axis = 0
// CHECK: %[[ALL:.*]] = qnt.matmul %arg0, %[[JOINED]]
// CHECK: qnt.slice %[[ALL]] [0, 0] [%{{.*}}, 16] [1, 1]
// CHECK: qnt.slice %[[ALL]] [0, 16] [%{{.*}}, 16] [1, 1]
// CHECK: qnt.matmul %arg0, %arg3
func.func @side_by_side(%x: !x, %a: !w {qnt.weight}, %b: !w {qnt.weight}, %changing: !w) -> (!y, !y, !y) {
  %0 = qnt.matmul %x, %a transpose_rhs : (!x, !w) -> !y
  %1 = qnt.matmul %x, %b transpose_rhs : (!x, !w) -> !y
  %2 = qnt.matmul %x, %changing transpose_rhs : (!x, !w) -> !y
  return %0, %1, %2 : !y, !y, !y
}

// CHECK-LABEL: @alternating
// CHECK: qnt.concat {{.*}} -> !qnt.tensor<16x2x64xf32
// CHECK: %[[ALL:.*]] = qnt.matmul
// CHECK: qnt.slice %[[ALL]] [0, 0] [%{{.*}}, 16] [1, 2]
// CHECK: qnt.slice %[[ALL]] [0, 1] [%{{.*}}, 16] [1, 2]
// CHECK-NOT: qnt.matmul
func.func @alternating(%x: !x, %a: !w {qnt.weight}, %b: !w {qnt.weight}, %out: !y) -> !y {
  %0 = qnt.matmul %x, %a transpose_rhs : (!x, !w) -> !y
  %1 = qnt.matmul %x, %b transpose_rhs : (!x, !w) -> !y
  %2 = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%0, %1 : !y, !y) outs(%out : !y) {
  ^bb0(%gate: f32, %up: f32, %unused: f32):
    %product = arith.mulf %gate, %up : f32
    linalg.yield %product : f32
  } -> !y
  return %2 : !y
}

// -----

!w = !qnt.tensor<16x64xf32, #qnt.scheme<int4>>
!x = tensor<?x64xf32>
!y = tensor<?x16xf32>

// Joining would leave "a" in memory twice.
// CHECK-LABEL: @both
// CHECK-NOT: qnt.concat
func.func @both(%x: !x, %a: !w {qnt.weight = "a"}, %b: !w {qnt.weight = "b"}) -> (!y, !y) {
  %0 = qnt.matmul %x, %a transpose_rhs : (!x, !w) -> !y
  %1 = qnt.matmul %x, %b transpose_rhs : (!x, !w) -> !y
  return %0, %1 : !y, !y
}
func.func @one(%x: !x, %a: !w {qnt.weight = "a"}) -> !y {
  %0 = qnt.matmul %x, %a transpose_rhs : (!x, !w) -> !y
  return %0 : !y
}
