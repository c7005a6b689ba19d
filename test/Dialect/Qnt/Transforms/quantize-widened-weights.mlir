// RUN: quant-opt %s --qnt-quantize-weights=scheme=int8 -verify-diagnostics | FileCheck %s

!x = tensor<2x32xf32>
!half = tensor<32x32xf16>
!wide = tensor<32x32xf32>

// expected-remark @below {{quantized the weights of 4 matmuls, and left 1}}
module {
// CHECK-LABEL: @in_a_generic
// CHECK-NOT: arith.extf
// CHECK: %[[W:.*]] = qnt.constant
// CHECK-NEXT: qnt.matmul %arg0, %[[W]] transpose_rhs
func.func @in_a_generic(%x: !x, %room: !wide) -> !x {
  %half = arith.constant dense<127.0> : !half
  %w = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%half : !half) outs(%room : !wide) {
  ^bb0(%narrow: f16, %unused: f32):
    %wide = arith.extf %narrow : f16 to f32
    linalg.yield %wide : f32
  } -> !wide
  // expected-remark @below {{quantized weights [32, 32] with a relative error of 0.00%}}
  %y = linalg.matmul ins(%x, %w : !x, !wide) outs(%x : !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @on_tensors
// CHECK-COUNT-3: qnt.matmul {{.*}} !qnt.tensor
func.func @on_tensors(%x: !x, %a: !half {qnt.weight = "a"}, %b: tensor<1024xbf16> {qnt.weight = "b"},
                      %c: !half {qnt.weight = "c"}) -> !x {
  %wa = arith.extf %a : !half to !wide
  // expected-remark @below {{quantized 'a' [32, 32] at load}}
  %0 = linalg.matmul ins(%x, %wa : !x, !wide) outs(%x : !x) -> !x
  %flat = arith.extf %b : tensor<1024xbf16> to tensor<1024xf32>
  %wb = tensor.expand_shape %flat [[0, 1]] output_shape [32, 32] : tensor<1024xf32> into !wide
  // expected-remark @below {{quantized 'b' [1024] at load}}
  %1 = linalg.matmul ins(%0, %wb : !x, !wide) outs(%x : !x) -> !x
  %wc = qnt.cast %c : (!half) -> !wide
  // expected-remark @below {{quantized 'c' [32, 32] at load}}
  %2 = qnt.matmul %1, %wc : (!x, !wide) -> !x
  return %2 : !x
}

// Each row would take two codes and a scale of four bytes, in place of four bytes.
// CHECK-LABEL: @short_rows
// CHECK-NOT: qnt.quantize
func.func @short_rows(%x: tensor<1x2xf16>, %w: tensor<2x64xf16> {qnt.weight}) -> tensor<1x64xf16> {
  // expected-remark @below {{left weights [2, 64]: it would grow}}
  %y = qnt.matmul %x, %w : (tensor<1x2xf16>, tensor<2x64xf16>) -> tensor<1x64xf16>
  return %y : tensor<1x64xf16>
}
}
