// RUN: quant-opt %s --qnt-rewrite | FileCheck %s

!q = !qnt.tensor<8x64xf32, #qnt.scheme<int4>>
!nv = !qnt.tensor<8x64xf32, #qnt.scheme<nvfp4>>
!w = tensor<8x64xf32>
!x = tensor<2x64xf32>
!y = tensor<2x8xf32>
#lhs = affine_map<(m, n, k) -> (m, k)>
#rhs = affine_map<(m, n, k) -> (n, k)>
#out = affine_map<(m, n, k) -> (m, n)>

// CHECK-LABEL: @lookup_decodes_only_its_rows
// CHECK-NEXT: %[[ROWS:.*]] = qnt.select %arg0, %arg1 axis = 0 {{.*}} -> !qnt.tensor<2x64xf32
// CHECK-NEXT: qnt.dequantize %[[ROWS]]
func.func @lookup_decodes_only_its_rows(%q: !q, %i: tensor<2xi64>) -> !x {
  %w = qnt.dequantize %q : (!q) -> !w
  %r = qnt.select %w, %i axis = 0 : (!w, tensor<2xi64>) -> !x
  return %r : !x
}

// CHECK-LABEL: @lookup_as_linalg
// CHECK-NOT: linalg.generic
// CHECK: %[[ROWS:.*]] = qnt.select %arg0, %arg1 axis = 0
// CHECK-NEXT: qnt.dequantize %[[ROWS]]
func.func @lookup_as_linalg(%q: !q, %i: tensor<2xi64>, %init: !x) -> !x {
  %w = qnt.dequantize %q : (!q) -> !w
  %r = linalg.generic {indexing_maps = [affine_map<(t, c) -> (t)>, affine_map<(t, c) -> (t, c)>], iterator_types = ["parallel", "parallel"]}
      ins(%i : tensor<2xi64>) outs(%init : !x) {
  ^bb0(%token: i64, %out: f32):
    %row = arith.index_cast %token : i64 to index
    %column = linalg.index 1 : index
    %value = tensor.extract %w[%row, %column] : !w
    linalg.yield %value : f32
  } -> !x
  return %r : !x
}

// CHECK-LABEL: @tensor_ops_sink_too
// CHECK-NEXT: qnt.slice %arg0 [2, 8] [2, 32] [1, 1] {{.*}} level = block<[24]>
// CHECK-NEXT: qnt.reshape
// CHECK-NEXT: qnt.dequantize
// CHECK-NEXT: return
func.func @tensor_ops_sink_too(%q: !q) -> tensor<64xf32> {
  %w = qnt.dequantize %q : (!q) -> !w
  %s = tensor.extract_slice %w[2, 8] [2, 32] [1, 1] : !w to tensor<2x32xf32>
  %r = tensor.collapse_shape %s [[0, 1]] : tensor<2x32xf32> into tensor<64xf32>
  return %r : tensor<64xf32>
}

// CHECK-LABEL: @no_scheme_holds_both
// CHECK-COUNT-2: qnt.dequantize
// CHECK-NEXT: qnt.concat {{.*}} -> tensor<16x64xf32>
func.func @no_scheme_holds_both(%a: !q, %b: !nv) -> tensor<16x64xf32> {
  %u = qnt.dequantize %a : (!q) -> !w
  %v = qnt.dequantize %b : (!nv) -> !w
  %r = qnt.concat %u, %v axis = 0 : (!w, !w) -> tensor<16x64xf32>
  return %r : tensor<16x64xf32>
}

// CHECK-LABEL: @nothing_is_decoded_twice
// CHECK-NEXT: %[[W:.*]] = qnt.dequantize
// CHECK-NEXT: qnt.flip %[[W]]
func.func @nothing_is_decoded_twice(%q: !q) -> (!w, !w) {
  %w = qnt.dequantize %q : (!q) -> !w
  %r = qnt.flip %w axes = [0] : (!w) -> !w
  return %w, %r : !w, !w
}

// CHECK-LABEL: @linalg_matmul
// CHECK-NEXT: qnt.matmul %arg0, %arg1 transpose_rhs
// CHECK-NEXT: return
func.func @linalg_matmul(%x: !x, %q: !q, %init: tensor<64x8xf32>) -> !y {
  %zero = arith.constant dense<0.0> : !y
  %w = qnt.dequantize %q : (!q) -> !w
  %t = linalg.transpose ins(%w : !w) outs(%init : tensor<64x8xf32>) permutation = [1, 0]
  %y = linalg.matmul ins(%x, %t : !x, tensor<64x8xf32>) outs(%zero : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @outs_is_added
// CHECK-NEXT: %[[P:.*]] = qnt.matmul %arg0, %arg1 transpose_rhs
// CHECK-NEXT: linalg.generic {{.*}} ins(%[[P]] : {{.*}}) outs(%arg2
// CHECK: arith.addf
func.func @outs_is_added(%x: !x, %q: !q, %outs: !y) -> !y {
  %w = qnt.dequantize %q : (!q) -> !w
  %y = linalg.matmul indexing_maps = [#lhs, #rhs, #out] ins(%x, %w : !x, !w) outs(%outs : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @another_contraction_stays
// CHECK-NOT: qnt.matmul
// CHECK: arith.maximumf
func.func @another_contraction_stays(%x: !x, %q: !q, %outs: !y) -> !y {
  %w = qnt.dequantize %q : (!q) -> !w
  %y = linalg.generic {indexing_maps = [#lhs, #rhs, #out], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : !x, !w) outs(%outs : !y) {
  ^bb0(%a: f32, %b: f32, %best: f32):
    %product = arith.mulf %a, %b : f32
    %better = arith.maximumf %best, %product : f32
    linalg.yield %better : f32
  } -> !y
  return %y : !y
}

// CHECK-LABEL: @rounded_weights_stay_rounded
// CHECK-NEXT: %[[W:.*]] = qnt.dequantize {{.*}} -> tensor<8x64xbf16>
// CHECK-NEXT: qnt.matmul %arg0, %[[W]]
func.func @rounded_weights_stay_rounded(%x: !x, %q: !q) -> !y {
  %w = qnt.dequantize %q : (!q) -> tensor<8x64xbf16>
  %y = qnt.matmul %x, %w transpose_rhs : (!x, tensor<8x64xbf16>) -> !y
  return %y : !y
}

!a = !qnt.tensor<2x64xf32, #qnt.scheme<int8>>

// CHECK-LABEL: @a_shared_input_is_quantized_once
// CHECK-NEXT: %[[A:.*]] = qnt.quantize %arg0 :
// CHECK-NEXT: %[[AWAY:.*]] = qnt.quantize %arg0 rounding = nearest_away
// CHECK-NEXT: qnt.matmul %[[A]], %arg1
// CHECK-NEXT: qnt.matmul %[[A]], %arg2
// CHECK-NEXT: qnt.matmul %[[AWAY]], %arg2
func.func @a_shared_input_is_quantized_once(%x: !x, %gate: !q, %up: !q) -> (!y, !y, !y) {
  %a = qnt.quantize %x : (!x) -> !a
  %b = qnt.quantize %x : (!x) -> !a
  %c = qnt.quantize %x rounding = nearest_away : (!x) -> !a
  %0 = qnt.matmul %a, %gate transpose_rhs : (!a, !q) -> !y
  %1 = qnt.matmul %b, %up transpose_rhs : (!a, !q) -> !y
  %2 = qnt.matmul %c, %up transpose_rhs : (!a, !q) -> !y
  return %0, %1, %2 : !y, !y, !y
}
