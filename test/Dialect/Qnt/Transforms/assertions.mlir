// RUN: quant-opt %s --qnt-generalize | FileCheck %s
// RUN: quant-opt %s --linalg-generalize-named-ops --qnt-fuse-elementwise \
// RUN:   | FileCheck %s --check-prefix=FUSED

#map = affine_map<(i) -> (i)>

// Kernels check the range of an index themselves, but no narrower one.
// CHECK-LABEL: @lookup
// CHECK-NOT: cf.assert
// CHECK: cf.assert %{{.*}}, "under five"
// CHECK-NOT: cf.assert
func.func @lookup(%table: tensor<8xf32>, %indices: tensor<4xi64>) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  %c0 = arith.constant 0 : index
  %c5 = arith.constant 5 : index
  %c8 = arith.constant 8 : index
  %y = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
      ins(%indices : tensor<4xi64>) outs(%empty : tensor<4xf32>) {
  ^bb0(%given: i64, %out: f32):
    %index = arith.index_cast %given : i64 to index
    %above = arith.cmpi sge, %index, %c0 : index
    cf.assert %above, "not negative"
    %small = arith.cmpi slt, %index, %c5 : index
    cf.assert %small, "under five"
    %below = arith.cmpi slt, %index, %c8 : index
    cf.assert %below, "in range"
    %value = tensor.extract %table[%index] : tensor<8xf32>
    linalg.yield %value : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// Only the extent of that very axis is implied.
// CHECK-LABEL: @dynamic
// CHECK-NOT: cf.assert
// CHECK: cf.assert %{{.*}}, "another axis"
// CHECK-NOT: cf.assert
// CHECK: cf.assert %{{.*}}, "another tensor"
// CHECK-NOT: cf.assert
func.func @dynamic(%table: tensor<?x?xf32>, %indices: tensor<?xi64>,
                   %empty: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %table, %c0 : tensor<?x?xf32>
  %columns = tensor.dim %table, %c1 : tensor<?x?xf32>
  %count = tensor.dim %indices, %c0 : tensor<?xi64>
  %y = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
      ins(%indices : tensor<?xi64>) outs(%empty : tensor<?xf32>) {
  ^bb0(%given: i64, %out: f32):
    %index = arith.index_cast %given : i64 to index
    %a = arith.cmpi slt, %index, %rows : index
    cf.assert %a, "in range"
    %b = arith.cmpi slt, %index, %columns : index
    cf.assert %b, "another axis"
    %c = arith.cmpi slt, %index, %count : index
    cf.assert %c, "another tensor"
    %value = tensor.extract %table[%index, %c0] : tensor<?x?xf32>
    linalg.yield %value : f32
  } -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// A read that isn't the result may be folded away, and its check with it.
// CHECK-LABEL: @unneeded_read
// CHECK: cf.assert
func.func @unneeded_read(%table: tensor<8xf32>, %indices: tensor<4xindex>,
                         %x: tensor<4xf32>) -> tensor<4xf32> {
  %c8 = arith.constant 8 : index
  %false = arith.constant false
  %y = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
      ins(%indices : tensor<4xindex>) outs(%x : tensor<4xf32>) {
  ^bb0(%index: index, %out: f32):
    %below = arith.cmpi ult, %index, %c8 : index
    cf.assert %below, "in range"
    %value = tensor.extract %table[%index] : tensor<8xf32>
    %chosen = arith.select %false, %value, %out : f32
    linalg.yield %chosen : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @no_result
// CHECK: cf.assert
func.func @no_result(%flags: tensor<4xi1>) {
  linalg.generic {indexing_maps = [#map], iterator_types = ["parallel"]}
      ins(%flags : tensor<4xi1>) {
  ^bb0(%flag: i1):
    cf.assert %flag, "set"
    linalg.yield
  }
  return
}

// FUSED-LABEL: @stays_whole
// FUSED: cf.assert
// FUSED-NEXT: linalg.yield
// FUSED-NOT: cf.assert
// FUSED: arith.negf
// FUSED-NEXT: math.absf
func.func @stays_whole(%flags: tensor<4xi1>, %x: tensor<4xf32>) -> tensor<4xf32> {
  %checked = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
      ins(%flags : tensor<4xi1>) outs(%x : tensor<4xf32>) {
  ^bb0(%flag: i1, %out: f32):
    cf.assert %flag, "set"
    linalg.yield %out : f32
  } -> tensor<4xf32>
  %y = linalg.negf ins(%checked : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  %z = linalg.abs ins(%y : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %z : tensor<4xf32>
}
