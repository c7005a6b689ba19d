// RUN: quant-opt %s | quant-opt | FileCheck %s
// RUN: quant-opt %s --mlir-print-op-generic | quant-opt | FileCheck %s
// RUN: quant-opt %s --emit-bytecode | quant-opt | FileCheck %s
// This file, as format version 1 wrote it, must load for ever.
// RUN: quant-opt %S/Inputs/ops-v1.mlirbc | FileCheck %s

#wide = #qnt.scheme<value = q2s, level = tensor, scale = f32, store = widened>
#full = #qnt.scheme<value = u4, level = block_tensor<[16], f32>, scale = f16, store = packed_u32, mode = zero_point>
!x = tensor<8x64xf32>
!wide = !qnt.tensor<8x64xf32, #wide>
!packed = !qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>
!full = !qnt.tensor<8x64xf32, #full>

// CHECK-LABEL: @quantizing
func.func @quantizing(%x: !x, %g: tensor<f32>) {
  // CHECK: qnt.calibrate %arg0 scheme(#qnt.scheme<value = q2s, {{.*}}>) calibration = abs_mean : (tensor<8x64xf32>) -> tensor<f32>
  %s = qnt.calibrate %x scheme(#wide) calibration = abs_mean : (!x) -> tensor<f32>
  // CHECK: %[[P:.*]]:3 = qnt.calibrate %arg0 global(%arg1) scheme({{.*}}) scale_rounding = nearest :
  %p:3 = qnt.calibrate %x scheme(#full) scale_rounding = nearest global(%g)
      : (!x, tensor<f32>) -> (tensor<8x4xf16>, tensor<8x4xi16>, tensor<f32>)
  // CHECK: qnt.quantize %arg0 scales(%[[P]]#0) zeros(%[[P]]#1) global(%[[P]]#2) :
  %f = qnt.quantize %x scales(%p#0) zeros(%p#1) global(%p#2)
      : (!x, tensor<8x4xf16>, tensor<8x4xi16>, tensor<f32>) -> !full
  // CHECK: %[[Q:.*]] = qnt.quantize %arg0 calibration = abs_mean rounding = nearest_away :
  %q = qnt.quantize %x rounding = nearest_away calibration = abs_mean : (!x) -> !wide
  // CHECK: %[[K:.*]] = qnt.pack %[[Q]] :
  %k = qnt.pack %q : (!wide) -> !packed
  // CHECK: %[[U:.*]] = qnt.unpack %[[K]] :
  %u = qnt.unpack %k : (!packed) -> !wide
  // CHECK: qnt.dequantize %[[U]] : {{.*}} -> tensor<8x64xbf16>
  %d = qnt.dequantize %u : (!wide) -> tensor<8x64xbf16>
  return
}

!open = !qnt.tensor<8x?xf32, #qnt.scheme<bitnet>>

// CHECK-LABEL: @storage
func.func @storage(%q: !open {qnt.weight = "w"}) {
  // CHECK: %[[K:.*]] = qnt.dim %arg0 axis = 1 :
  %k = qnt.dim %q axis = 1 : (!open) -> index
  // CHECK: %[[P:.*]]:2 = qnt.disassemble %arg0 :
  %c, %s = qnt.disassemble %q : (!open) -> (tensor<8x?xi32>, tensor<f32>)
  // CHECK: qnt.assemble %[[P]]#0 scales(%[[P]]#1) sizes(%[[K]]) :
  %r = qnt.assemble %c scales(%s) sizes(%k) : (tensor<8x?xi32>, tensor<f32>, index) -> !open
  // The unused code is fine in padding.
  // CHECK: qnt.constant codes(dense<141> : tensor<1xi32>) scales(dense<5.000000e-01> : tensor<f32>) : () ->
  %t = qnt.constant codes(dense<141> : tensor<1xi32>) scales(dense<0.5> : tensor<f32>)
      : () -> !qnt.tensor<3xf32, #qnt.scheme<bitnet>>
  // CHECK: qnt.constant codes(dense_resource<codes> : tensor<1xi32>) scales({{.*}}) zeros(dense<8> : tensor<1xi16>) global(
  %f = qnt.constant codes(dense_resource<codes> : tensor<1xi32>) scales(dense<1.0> : tensor<1xf16>)
      zeros(dense<8> : tensor<1xi16>) global(dense<2.0> : tensor<f32>) : () -> !qnt.tensor<8xf32, #full>
  return
}

// CHECK-LABEL: @matmul
func.func @matmul(%x: tensor<3x?x64xf16>, %t: tensor<2x8xf32>, %w: !packed) {
  // CHECK: qnt.ternary_matmul %arg0, %arg2 transpose_rhs : {{.*}} -> tensor<3x?x8xf16>
  %y = qnt.ternary_matmul %x, %w transpose_rhs : (tensor<3x?x64xf16>, !packed) -> tensor<3x?x8xf16>
  // CHECK: qnt.ternary_matmul %arg1, %arg2 rounding = nearest_toward_zero : {{.*}} -> !qnt.tensor<2x64xf32,
  %z = qnt.ternary_matmul %t, %w rounding = nearest_toward_zero
      : (tensor<2x8xf32>, !packed) -> !qnt.tensor<2x64xf32, #qnt.scheme<int8>>
  return
}

// CHECK: codes: "0x0400000010325476"
{-# dialect_resources: { builtin: { codes: "0x0400000010325476" } } #-}
