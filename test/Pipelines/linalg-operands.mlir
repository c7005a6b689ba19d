// RUN: quant-opt %s --qnt-to-linalg | FileCheck %s --implicit-check-not='tensor.extract '

// Hosts get indexing maps that only permute loops, and no gather.

!int4 = !qnt.tensor<8x64xf32, #qnt.scheme<int4>>

// CHECK-NOT: floordiv
// CHECK-LABEL: @layer
// CHECK: ins({{.*}} : tensor<8x2x4xi32>, tensor<8x2xf16>) outs({{.*}} : tensor<8x2x4x8xf32>)
// CHECK: arith.extf {{.*}} : f16 to f32
// CHECK: ins({{.*}} : tensor<?x2x4x8xf32>, tensor<8x2x4x8xf32>) outs({{.*}} : tensor<?x8xf32>)
func.func @layer(%x: tensor<?x64xbf16>, %w: !int4) -> tensor<?x8xf32> {
  %y = qnt.matmul %x, %w transpose_rhs : (tensor<?x64xbf16>, !int4) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// CHECK-LABEL: @encode
func.func @encode(%w: tensor<64x8xf32>) -> !int4 {
  %t = qnt.permute %w axes = [1, 0] : (tensor<64x8xf32>) -> tensor<8x64xf32>
  %q = qnt.quantize %t : (tensor<8x64xf32>) -> !int4
  return %q : !int4
}

// CHECK-LABEL: @plain
// CHECK: tensor.extract_slice
// CHECK: tensor.expand_shape
func.func @plain(%x: tensor<8x64xf32>) -> tensor<16x4xf16> {
  %s = qnt.slice %x [2, 1] [4, 16] [1, 2] : (tensor<8x64xf32>) -> tensor<4x16xf32>
  %r = qnt.reshape %s : (tensor<4x16xf32>) -> tensor<16x4xf32>
  %h = qnt.cast %r : (tensor<16x4xf32>) -> tensor<16x4xf16>
  return %h : tensor<16x4xf16>
}
