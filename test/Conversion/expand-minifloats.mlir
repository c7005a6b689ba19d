// RUN: quant-opt %s --qnt-expand-minifloats -split-input-file -verify-diagnostics | FileCheck %s --implicit-check-not=arith.extf --implicit-check-not=arith.truncf --implicit-check-not=arith.scaling

// CHECK-LABEL: @scalar
// CHECK: arith.bitcast %arg0 : f32 to i32
// CHECK: %[[BITS:.*]] = arith.trunci %{{.*}} : i32 to i4
// CHECK-NEXT: %[[RESULT:.*]] = arith.bitcast %[[BITS]] : i4 to f4E2M1FN
// CHECK-NEXT: return %[[RESULT]]
func.func @scalar(%x: f32) -> f4E2M1FN {
  %y = arith.truncf %x toward_zero : f32 to f4E2M1FN
  return %y : f4E2M1FN
}

// CHECK-LABEL: @vectors
// CHECK: arith.bitcast %arg0 : vector<2x[4]xf8E4M3FNUZ> to vector<2x[4]xi8>
// CHECK: arith.bitcast %{{.*}} : vector<2x[4]xi16> to vector<2x[4]xbf16>
func.func @vectors(%x: vector<2x[4]xf8E4M3FNUZ>) -> vector<2x[4]xbf16> {
  %y = arith.extf %x : vector<2x[4]xf8E4M3FNUZ> to vector<2x[4]xbf16>
  return %y : vector<2x[4]xbf16>
}

// CHECK-LABEL: @scaling
// CHECK: arith.mulf %{{.*}} : vector<32xf32>
// CHECK: arith.divf %{{.*}} : vector<32xf32>
func.func @scaling(%x: vector<32xf4E2M1FN>, %s: vector<32xf8E8M0FNU>) -> vector<32xf6E3M2FN> {
  %y = arith.scaling_extf %x, %s : vector<32xf4E2M1FN>, vector<32xf8E8M0FNU> to vector<32xf16>
  %z = arith.scaling_truncf %y, %s : vector<32xf16>, vector<32xf8E8M0FNU> to vector<32xf6E3M2FN>
  return %z : vector<32xf6E3M2FN>
}

// CHECK-LABEL: @wide_floats_stay
// CHECK-NEXT: arith.extf %arg0 : f16 to f32
func.func @wide_floats_stay(%x: f16) -> f32 {
  %y = arith.extf %x : f16 to f32
  return %y : f32
}

// -----

func.func @too_wide(%x: f128) -> f8E5M2 {
  // expected-error @below {{can't be expanded from more than 64 bits; truncate to f64 first}}
  %y = arith.truncf %x : f128 to f8E5M2
  return %y : f8E5M2
}

// -----

func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf8E5M2> {
  // expected-error @below {{run --convert-elementwise-to-linalg first}}
  %y = arith.truncf %x : tensor<?xf32> to tensor<?xf8E5M2>
  return %y : tensor<?xf8E5M2>
}
