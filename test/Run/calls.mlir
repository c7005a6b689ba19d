// RUN: quant-run %s --target=reference | FileCheck %s
// RUN: quant-run %s --target=cpu | FileCheck %s
// RUN: %if gpu %{ quant-run %s --target=cuda | FileCheck %s %}

!w = !qnt.tensor<2x2xf32, #qnt.scheme<bitnet>>

func.func private @weights() -> !w {
  %w = qnt.constant codes(dense_resource<codes> : tensor<2x1xi32>) scales(dense<0.5> : tensor<f32>) : () -> !w
  return %w : !w
}

// CHECK: dense<{{\[\[}}-1.000000e+00, 1.000000e+00]]> : tensor<1x2xf32>
// CHECK-NEXT: dense<{{\[\[}}13], [7]]> : tensor<2x1xi32>
// CHECK-NEXT: dense<5.000000e-01> : tensor<f32>
// CHECK-NEXT: dense<4> : tensor<i64>
func.func @main() -> (tensor<1x2xf32>, !w, index) {
  %x = arith.constant dense<[[3.0, 5.0]]> : tensor<1x2xf32>
  %w = call @weights() : () -> !w
  %y = qnt.ternary_matmul %x, %w transpose_rhs : (tensor<1x2xf32>, !w) -> tensor<1x2xf32>
  %n = qnt.dim %w axis = 0 : (!w) -> index
  %twice = arith.addi %n, %n : index
  return %y, %w, %twice : tensor<1x2xf32>, !w, index
}

{-# dialect_resources: { builtin: { codes: "0x040000000D00000007000000" } } #-}
