// RUN: quant-opt %s -split-input-file -verify-diagnostics | quant-opt -split-input-file | FileCheck %s

!q = !qnt.tensor<?x32xf16, #qnt.scheme<mxfp4>>

// CHECK-LABEL: @forms
// CHECK-NEXT: qnt.fill %arg0 : (f32) -> tensor<4xf8E4M3FN>
// CHECK-NEXT: qnt.fill %arg0 sizes(%arg1) calibration = mx_floor : (f32, index) -> !qnt.tensor<?x32xf16,
// CHECK-NEXT: qnt.fill %arg0 into %arg2 : (f32, memref<4xf8E4M3FN, strided<[2]>>) -> ()
// CHECK-NEXT: qnt.cast %0 : (tensor<4xf8E4M3FN>) -> tensor<4xf64>
func.func @forms(%v: f32, %n: index, %m: memref<4xf8E4M3FN, strided<[2]>>) {
  %t = qnt.fill %v : (f32) -> tensor<4xf8E4M3FN>
  %q = qnt.fill %v sizes(%n) calibration = mx_floor : (f32, index) -> !q
  qnt.fill %v into %m : (f32, memref<4xf8E4M3FN, strided<[2]>>) -> ()
  %c = qnt.cast %t : (tensor<4xf8E4M3FN>) -> tensor<4xf64>
  return
}

// -----

func.func @float_into_integers(%v: f32) {
  // expected-error @below {{doesn't convert 'f32' to an integer; fill from a value of type 'ui8'}}
  %t = qnt.fill %v : (f32) -> tensor<4xui8>
  return
}

// -----

func.func @integer_into_floats(%v: i32) {
  // expected-error @below {{can't convert 'i32'; use one of f16, bf16, f32, f64}}
  %t = qnt.fill %v : (i32) -> tensor<4xf32>
  return
}

// -----

func.func @odd_integers(%v: i4) {
  // expected-error @below {{use integers of 8, 16, 32 or 64 bits}}
  %t = qnt.fill %v : (i4) -> tensor<4xi4>
  return
}

// -----

func.func @no_sizes(%v: f32) {
  // expected-error @below {{expected sizes(...) to hold the 1 dynamic extents}}
  %t = qnt.fill %v : (f32) -> tensor<?xf32>
  return
}

// -----

func.func @nowhere(%v: f32) {
  // expected-error @below {{expected either a result or `into` a memref}}
  qnt.fill %v : (f32) -> ()
  return
}

// -----

func.func @not_strided(%v: f32, %m: memref<4xf32, affine_map<(i) -> (i mod 3)>>) {
  // expected-error @below {{expected a strided memref}}
  qnt.fill %v into %m : (f32, memref<4xf32, affine_map<(i) -> (i mod 3)>>) -> ()
  return
}

// -----

func.func @idle_options(%v: f32) {
  // expected-error @below {{has options for quantizing, but a plain result}}
  %t = qnt.fill %v rounding = nearest_away : (f32) -> tensor<4xf32>
  return
}

// -----

func.func @cast_of_integers(%t: tensor<4xi8>) {
  // expected-error @below {{can't convert 'i8'; use one of}}
  %c = qnt.cast %t : (tensor<4xi8>) -> tensor<4xf32>
  return
}

// -----

func.func @cast_to_another_shape(%t: tensor<4xf32>) {
  // expected-error @below {{expected a result of shape [4], but got [5] [V11]}}
  %c = qnt.cast %t : (tensor<4xf32>) -> tensor<5xf16>
  return
}
