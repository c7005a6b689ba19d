// RUN: quant-opt %s --qnt-fold-constants -verify-diagnostics | FileCheck %s

// The rows are an outlier, ordinary values, and zeros, which can't be lost.
!nvfp4 = !qnt.tensor<3x16xf32, #qnt.scheme<nvfp4>>
!advised = !qnt.tensor<3x16xf32, #qnt.scheme<value = e2m1, level = block<[16]>, scale = bf16, store = packed_native>>

// CHECK-LABEL: @spread_of_2_to_the_17
// CHECK: scales(dense<{{\[\[}}4.480000e+02], [3.906250e-03], [0.000000e+00]]>
func.func @spread_of_2_to_the_17() -> !nvfp4 {
  %w = arith.constant dense<[[131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0, 131072.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]> : tensor<3x16xf32>
  %q = qnt.quantize %w scale_rounding = nearest : (tensor<3x16xf32>) -> !nvfp4
  return %q : !nvfp4
}

// CHECK-LABEL: @spread_of_2_to_the_24
func.func @spread_of_2_to_the_24() -> (!nvfp4, !advised) {
  %w = arith.constant dense<[[16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0, 16777216.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]> : tensor<3x16xf32>
  // expected-warning @below {{1 of 2 nonzero blocks become all zeros, because an outlier makes the global scale too large for them}}
  %q = qnt.quantize %w scale_rounding = nearest : (tensor<3x16xf32>) -> !nvfp4
  // CHECK: scales(dense<{{\[\[}}2.80{{.*}}e+06], [1.669{{.*}}e-01], [0.000000e+00]]> : tensor<3x1xbf16>)
  %kept = qnt.quantize %w : (tensor<3x16xf32>) -> !advised
  return %q, %kept : !nvfp4, !advised
}
