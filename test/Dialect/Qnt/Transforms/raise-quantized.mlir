// RUN: quant-opt %s --qnt-raise-quantized --split-input-file -verify-diagnostics | FileCheck %s

#x = affine_map<(m, n, g, k) -> (m, g, k)>
#w = affine_map<(m, n, g, k) -> (n, g, k)>
#s = affine_map<(m, n, g, k) -> (n, g)>
#y = affine_map<(m, n, g, k) -> (m, n)>

// The decoding may be inside the contraction. Its scales keep their type.
// CHECK-LABEL: @fused
// CHECK: qnt.assemble {{.*}} scales({{.*}}tensor<8x4x1xf16>){{.*}}value = q4f, level = block<[*]>, scale = f16
// CHECK: qnt.matmul {{.*}} transpose_rhs {{.*}}level = block<[32]>
// CHECK-NOT: reduction
func.func @fused(%x: tensor<2x4x32xf32>, %w: tensor<8x4x32xi32>, %s: tensor<8x4xf16>, %y: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %mask = arith.constant 15 : i32
  %zero = arith.constant 8.0 : f32
  %r = linalg.generic {indexing_maps = [#x, #w, #s, #y], iterator_types = ["parallel", "parallel", "reduction", "reduction"]}
      ins(%x, %w, %s : tensor<2x4x32xf32>, tensor<8x4x32xi32>, tensor<8x4xf16>) outs(%y : tensor<2x8xf32>) {
  ^bb0(%a: f32, %word: i32, %narrow: f16, %sum: f32):
    %code = arith.andi %word, %mask : i32
    %float = arith.uitofp %code : i32 to f32
    %shifted = arith.subf %float, %zero : f32
    %scale = arith.extf %narrow : f16 to f32
    %b = arith.mulf %shifted, %scale : f32
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<2x8xf32>
  return %r : tensor<2x8xf32>
}

// -----

#all = affine_map<(k, n) -> (k, n)>
#groups = affine_map<(k, n) -> (k floordiv 16, n)>

// CHECK-LABEL: @divided_map
// CHECK: qnt.assemble %arg1 scales(%arg2) {{.*}}level = block<[16, 1]>
func.func @divided_map(%x: tensor<2x64xf32>, %w: tensor<64x8xi8>, %s: tensor<4x8xf32>, %y: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %empty = tensor.empty() : tensor<64x8xf32>
  %b = linalg.generic {indexing_maps = [#all, #groups, #all], iterator_types = ["parallel", "parallel"]}
      ins(%w, %s : tensor<64x8xi8>, tensor<4x8xf32>) outs(%empty : tensor<64x8xf32>) {
  ^bb0(%code: i8, %scale: f32, %out: f32):
    %float = arith.sitofp %code : i8 to f32
    %value = arith.mulf %float, %scale : f32
    linalg.yield %value : f32
  } -> tensor<64x8xf32>
  %r = linalg.matmul ins(%x, %b : tensor<2x64xf32>, tensor<64x8xf32>) outs(%y : tensor<2x8xf32>) -> tensor<2x8xf32>
  return %r : tensor<2x8xf32>
}

// -----

!f = tensor<4x4xf32>

// What is left is as it was.
// CHECK-LABEL: @left
// CHECK-NOT: {{qnt\.|linalg.generic}}
// CHECK: return
func.func @left(%x: !f, %w: tensor<4x4xi8>, %wide: tensor<4x4xi16>, %a: tensor<4x?xi8>, %b: tensor<?x4xi8>,
                %y: tensor<4x4xi32>) -> (!f, tensor<4x4xi32>) {
  %many = arith.sitofp %wide : tensor<4x4xi16> to !f
  // expected-remark @below {{its integers may take more than 256 values}}
  %0 = linalg.matmul ins(%x, %many : !f, !f) outs(%x : !f) -> !f

  %codes = arith.sitofp %w : tensor<4x4xi8> to !f
  %each = arith.mulf %codes, %x : !f
  // expected-remark @below {{each element has a scale or a zero point of its own}}
  %1 = linalg.matmul ins(%0, %each : !f, !f) outs(%x : !f) -> !f

  %tenth = arith.constant dense<0.1> : !f
  %scaled = arith.mulf %codes, %tenth : !f
  %half = arith.truncf %scaled : !f to tensor<4x4xf16>
  %rounded = arith.extf %half : tensor<4x4xf16> to !f
  // expected-remark @below {{its values are rounded to 16 bits}}
  %2 = linalg.matmul ins(%1, %rounded : !f, !f) outs(%x : !f) -> !f

  // expected-remark @below {{its sums stay integers, and K may be over 131,072}}
  %3 = linalg.matmul ins(%a, %b : tensor<4x?xi8>, tensor<?x4xi8>) outs(%y : tensor<4x4xi32>) -> tensor<4x4xi32>
  return %2, %3 : !f, tensor<4x4xi32>
}
