// The expansion alone lets upstream's passes and runner do the rest.
// RUN: quant-opt %s --qnt-expand-minifloats --canonicalize --convert-vector-to-llvm --convert-to-llvm --reconcile-unrealized-casts | mlir-runner --entry-point-result=i32 | FileCheck %s

// CHECK: {{^}}0{{$}}
func.func private @round(%x: vector<2x4xf32>) -> vector<2x4xf32> {
  %narrow = arith.truncf %x : vector<2x4xf32> to vector<2x4xf4E2M1FN>
  %wide = arith.extf %narrow : vector<2x4xf4E2M1FN> to vector<2x4xf32>
  return %wide : vector<2x4xf32>
}

func.func @main() -> i32 {
  %x = arith.constant dense<[[0.25, 0.75, 1.25, 1.75], [-2.5, 3.5, 5.0, 100.0]]> : vector<2x4xf32>
  %wanted = arith.constant dense<[[0.0, 1.0, 1.0, 2.0], [-2.0, 4.0, 4.0, 6.0]]> : vector<2x4xf32>
  %got = call @round(%x) : (vector<2x4xf32>) -> vector<2x4xf32>
  %differs = arith.cmpf une, %got, %wanted : vector<2x4xf32>
  %ones = arith.extui %differs : vector<2x4xi1> to vector<2x4xi32>
  %flat = vector.shape_cast %ones : vector<2x4xi32> to vector<8xi32>
  %count = vector.reduction <add>, %flat : vector<8xi32> into i32
  return %count : i32
}
