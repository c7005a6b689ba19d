// RUN: quant-opt %s --canonicalize | FileCheck %s

#fp8 = #qnt.scheme<fp8>
!q = !qnt.tensor<8x64xf32, #fp8>
!t = !qnt.tensor<64x8xf32, #fp8>
!part = !qnt.tensor<4x16xf32, #fp8>
!x = tensor<2x64xf32>
!y = tensor<2x8xf32>

// CHECK-LABEL: @chains_that_cancel
// CHECK-NEXT: return %arg0
func.func @chains_that_cancel(%q: !q) -> !q {
  %0 = qnt.permute %q axes = [1, 0] : (!q) -> !t
  %1 = qnt.permute %0 axes = [1, 0] : (!t) -> !q
  %2 = qnt.reshape %1 : (!q) -> !t
  %3 = qnt.reshape %2 : (!t) -> !q
  %4 = qnt.flip %3 axes = [0, 1] : (!q) -> !q
  %5 = qnt.flip %4 axes = [1, 0] : (!q) -> !q
  return %5 : !q
}

// CHECK-LABEL: @slices_join
// CHECK-NEXT: qnt.slice %arg0 [3, 53] [2, 4] [1, -6]
// CHECK-NEXT: return
func.func @slices_join(%q: !q) -> !qnt.tensor<2x4xf32, #fp8> {
  %0 = qnt.slice %q [2, 8] [4, 16] [1, 3] : (!q) -> !part
  %1 = qnt.slice %0 [1, 15] [2, 4] [1, -2] : (!part) -> !qnt.tensor<2x4xf32, #fp8>
  return %1 : !qnt.tensor<2x4xf32, #fp8>
}

// The first slice may be out of range.
// CHECK-LABEL: @a_check_stays
// CHECK-COUNT-2: qnt.slice
func.func @a_check_stays(%q: !q, %at: index) -> !qnt.tensor<2x4xf32, #fp8> {
  %0 = qnt.slice %q [0, %at] [4, 16] [1, 1] : (!q, index) -> !part
  %1 = qnt.slice %0 [0, 0] [2, 4] [1, 1] : (!part) -> !qnt.tensor<2x4xf32, #fp8>
  return %1 : !qnt.tensor<2x4xf32, #fp8>
}

// CHECK-LABEL: @a_square_transpose_moves
// CHECK-NEXT: qnt.permute
func.func @a_square_transpose_moves(%q: !qnt.tensor<8x8xf32, #fp8>) -> !qnt.tensor<8x8xf32, #fp8> {
  %0 = qnt.permute %q axes = [1, 0] : (!qnt.tensor<8x8xf32, #fp8>) -> !qnt.tensor<8x8xf32, #fp8>
  return %0 : !qnt.tensor<8x8xf32, #fp8>
}

// CHECK-LABEL: @a_transposed_right_side
// CHECK-NEXT: qnt.matmul %arg0, %arg1 transpose_rhs
// CHECK-NEXT: qnt.reshape
// CHECK-NEXT: qnt.matmul %arg0, %{{[0-9]+}} :
func.func @a_transposed_right_side(%x: !x, %q: !q) -> (!y, !y) {
  %t = qnt.permute %q axes = [1, 0] : (!q) -> !t
  %y = qnt.matmul %x, %t : (!x, !t) -> !y
  %r = qnt.reshape %q : (!q) -> !t
  %z = qnt.matmul %x, %r : (!x, !t) -> !y
  return %y, %z : !y, !y
}

!batch = !qnt.tensor<8x8x64xf32, #fp8>

// CHECK-LABEL: @batches_that_move_stay
// CHECK-NEXT: qnt.permute
func.func @batches_that_move_stay(%x: !x, %q: !batch) -> tensor<8x2x8xf32> {
  %t = qnt.permute %q axes = [1, 2, 0] : (!batch) -> !qnt.tensor<8x64x8xf32, #fp8>
  %y = qnt.matmul %x, %t : (!x, !qnt.tensor<8x64x8xf32, #fp8>) -> tensor<8x2x8xf32>
  return %y : tensor<8x2x8xf32>
}

!ternary = !qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>
!shifted = !qnt.tensor<8x64xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_u32, mode = offset>>

// CHECK-LABEL: @only_symmetric_weights_are_ternary
// CHECK-NEXT: qnt.ternary_matmul %arg0, %arg1 transpose_rhs
// CHECK-NEXT: qnt.matmul %arg0, %arg2
func.func @only_symmetric_weights_are_ternary(%x: !x, %a: !ternary, %b: !shifted) -> (!y, !y) {
  %y = qnt.matmul %x, %a transpose_rhs : (!x, !ternary) -> !y
  %z = qnt.matmul %x, %b transpose_rhs : (!x, !shifted) -> !y
  return %y, %z : !y, !y
}
