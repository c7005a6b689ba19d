// RUN: quant-opt %s --qnt-import-tm-tensor --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func @attention
// CHECK: qnt.attention {{.*}} mask({{.*}} -> tensor<2x1x?x8xf32>
func.func @attention(%q: tensor<2x?x4xf32>, %k: tensor<2x5x4xf32>, %v: tensor<2x5x8xf32>,
                     %m: tensor<2x?x5xi1>, %o: tensor<2x?x8xf32>) -> tensor<2x?x8xf32> {
  %y = tm_tensor.attention
      ins(%q, %k, %v, %m : tensor<2x?x4xf32>, tensor<2x5x4xf32>, tensor<2x5x8xf32>, tensor<2x?x5xi1>)
      outs(%o : tensor<2x?x8xf32>) -> tensor<2x?x8xf32>
  return %y : tensor<2x?x8xf32>
}

// CHECK-LABEL: func @overwrite
// CHECK-NOT: scf.for
// CHECK: tensor.scatter {{.*}} scatter_dims([0]) unique
func.func @overwrite(%rows: tensor<?x4xf32>, %at: tensor<?x1xi64>, %cache: tensor<9x4xf32>)
    -> tensor<9x4xf32> {
  %y = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(true)
      ins(%rows, %at : tensor<?x4xf32>, tensor<?x1xi64>) outs(%cache : tensor<9x4xf32>) {
  ^bb0(%new: f32, %old: f32):
    tm_tensor.yield %new : f32
  } -> tensor<9x4xf32>
  return %y : tensor<9x4xf32>
}

// -----

func.func @differences(%x: tensor<4xf32>, %total: tensor<f32>) -> tensor<4xf32> {
  // expected-error @+1 {{expected a body of one associative op}}
  %y:2 = tm_tensor.scan dimension(0) inclusive(true) ins(%x : tensor<4xf32>)
      outs(%x, %total : tensor<4xf32>, tensor<f32>) {
  ^bb0(%a: f32, %b: f32):
    %c = arith.subf %a, %b : f32
    tm_tensor.yield %c : f32
  } -> tensor<4xf32>, tensor<f32>
  return %y#0 : tensor<4xf32>
}

// -----

func.func @no_such_axis(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{expected only outs, of one shape with that dimension}}
  %y = tm_tensor.sort dimension(1) outs(%x : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %c = arith.cmpf ole, %a, %b : f32
    tm_tensor.yield %c : i1
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @no_comparison(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{expected a body from 'f32', 'f32' to 'i1'}}
  %y = tm_tensor.sort dimension(0) outs(%x : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    tm_tensor.yield %a : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}
