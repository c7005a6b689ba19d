// RUN: quant-opt %s --qnt-generalize | FileCheck %s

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
