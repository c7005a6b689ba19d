// RUN: quant-opt %s --qnt-generalize --qnt-raise-attention --canonicalize | FileCheck %s
// RUN: quant-opt %s --qnt-explain -o /dev/null 2>&1 | FileCheck %s --check-prefix=WHY

!q = tensor<1x2x8x16xf32>
!s = tensor<1x2x8x8xf32>
#same = affine_map<(b, h, t, s) -> (b, h, t, s)>
#each = {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}

// CHECK-LABEL: @new_row
// CHECK: qnt.update %arg0, %{{.*}} at(%{{.*}}) axis = 2 lenient
// WHY: remark: recognized as qnt.update
func.func @new_row(%cache: !q, %row: tensor<2x16xf32>, %position: index) -> !q {
  %new = linalg.generic {indexing_maps = [affine_map<(b, h, t, d) -> (h, d)>, #same],
                         iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%row : tensor<2x16xf32>) outs(%cache : !q) {
  ^bb0(%given: f32, %old: f32):
    %t = linalg.index 2 : index
    %is_new = arith.cmpi eq, %t, %position : index
    %chosen = arith.select %is_new, %given, %old : f32
    linalg.yield %chosen : f32
  } -> !q
  return %new : !q
}

// CHECK-LABEL: @causal
// CHECK-NEXT: qnt.attention %arg0, %arg1, %arg2 causal = true scale = 1.0{{.*}} unseen = nan :
// CHECK-NEXT: return
// WHY: remark: recognized as qnt.attention, causal
func.func @causal(%q: !q, %k: !q, %v: !q) -> (!q) {
  %0 = qnt.matmul %q, %k transpose_rhs : (!q, !q) -> !s
  %e = tensor.empty() : !s
  %1 = linalg.generic #each ins(%0 : !s) outs(%e : !s) {
  ^bb0(%score: f32, %unused: f32):
    %query = linalg.index 2 : index
    %key = linalg.index 3 : index
    %later = arith.cmpi ugt, %key, %query : index
    %low = arith.constant 0xFF800000 : f32
    %kept = arith.select %later, %low, %score : f32
    linalg.yield %kept : f32
  } -> !s
  %2 = linalg.softmax dimension(3) ins(%1 : !s) outs(%e : !s) -> !s
  %3 = qnt.matmul %2, %v : (!s, !q) -> !q
  return %3 : !q
}

// CHECK-LABEL: @weak_mask
// CHECK-NOT: qnt.attention
// WHY: remark: not recognized as attention, because hidden scores could still count
func.func @weak_mask(%q: !q, %k: !q, %v: !q) -> (!q) {
  %0 = qnt.matmul %q, %k transpose_rhs : (!q, !q) -> !s
  %e = tensor.empty() : !s
  %1 = linalg.generic #each ins(%0 : !s) outs(%e : !s) {
  ^bb0(%score: f32, %unused: f32):
    %query = linalg.index 2 : index
    %key = linalg.index 3 : index
    %later = arith.cmpi ugt, %key, %query : index
    %low = arith.constant -100.0 : f32
    %kept = arith.select %later, %low, %score : f32
    linalg.yield %kept : f32
  } -> !s
  %2 = linalg.softmax dimension(3) ins(%1 : !s) outs(%e : !s) -> !s
  %3 = qnt.matmul %2, %v : (!s, !q) -> !q
  return %3 : !q
}

// CHECK-LABEL: @other_axis
// CHECK-NOT: qnt.attention
// WHY: because the left side is no softmax along the last axis
func.func @other_axis(%q: !q, %k: !q, %v: !q) -> (!q) {
  %0 = qnt.matmul %q, %k transpose_rhs : (!q, !q) -> !s
  %e = tensor.empty() : !s
  %1 = linalg.generic #each ins(%0 : !s) outs(%e : !s) {
  ^bb0(%score: f32, %unused: f32):
    %query = linalg.index 2 : index
    %key = linalg.index 3 : index
    %later = arith.cmpi ugt, %key, %query : index
    %low = arith.constant 0xFF800000 : f32
    %kept = arith.select %later, %low, %score : f32
    linalg.yield %kept : f32
  } -> !s
  %2 = linalg.softmax dimension(2) ins(%1 : !s) outs(%e : !s) -> !s
  %3 = qnt.matmul %2, %v : (!s, !q) -> !q
  return %3 : !q
}

// CHECK-LABEL: @shares_are_results
// CHECK-NOT: qnt.attention
// WHY: because func.return uses the scores or their softmax too
func.func @shares_are_results(%q: !q, %k: !q, %v: !q) -> (!q, !s) {
  %0 = qnt.matmul %q, %k transpose_rhs : (!q, !q) -> !s
  %e = tensor.empty() : !s
  %1 = linalg.generic #each ins(%0 : !s) outs(%e : !s) {
  ^bb0(%score: f32, %unused: f32):
    %query = linalg.index 2 : index
    %key = linalg.index 3 : index
    %later = arith.cmpi ugt, %key, %query : index
    %low = arith.constant 0xFF800000 : f32
    %kept = arith.select %later, %low, %score : f32
    linalg.yield %kept : f32
  } -> !s
  %2 = linalg.softmax dimension(3) ins(%1 : !s) outs(%e : !s) -> !s
  %3 = qnt.matmul %2, %v : (!s, !q) -> !q
  return %3, %2 : !q, !s
}

// CHECK-LABEL: @other_step
// CHECK-NOT: qnt.attention
// WHY: because the scores go through math.absf
func.func @other_step(%q: !q, %k: !q, %v: !q) -> (!q) {
  %0 = qnt.matmul %q, %k transpose_rhs : (!q, !q) -> !s
  %e = tensor.empty() : !s
  %1 = math.absf %0 : !s
  %2 = linalg.softmax dimension(3) ins(%1 : !s) outs(%e : !s) -> !s
  %3 = qnt.matmul %2, %v : (!s, !q) -> !q
  return %3 : !q
}

!first = tensor<1x2x?x16xf32>

// CHECK-LABEL: @first_keys
// CHECK-NOT: qnt.slice
// CHECK: qnt.attention %arg0, %arg1, %arg2 lengths(
func.func @first_keys(%q: !q, %k: !q, %v: !q, %n: index) -> !q {
  %0 = qnt.slice %k [0, 0, 0, 0] [1, 2, %n, 16] [1, 1, 1, 1] : (!q, index) -> !first
  %1 = qnt.slice %v [0, 0, 0, 0] [1, 2, %n, 16] [1, 1, 1, 1] : (!q, index) -> !first
  %2 = qnt.attention %q, %0, %1 : (!q, !first, !first) -> !q
  return %2 : !q
}
