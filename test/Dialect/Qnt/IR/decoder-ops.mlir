// RUN: quant-opt %s | quant-opt | FileCheck %s
// RUN: quant-opt %s --emit-bytecode | quant-opt | FileCheck %s

!cache = !qnt.tensor<2x4x64x32xf32, #qnt.scheme<int4>>
!q = tensor<2x8x?x32xbf16>

// CHECK-LABEL: @step
// CHECK-SAME: {qnt.donate = 0 : i64}
// CHECK: %[[NEW:.*]] = qnt.update %arg0, %arg1 at(%arg3) axis = 2 lenient rounding = nearest_away
// CHECK: qnt.attention %arg2, %[[NEW]], %[[NEW]] lengths(%arg3) mask(%arg4) sinks(%arg5)
// CHECK-SAME: causal = true window = 9 scale = 1.250000e-01 softcap = 3.000000e+01 unseen = mean lenient :
func.func @step(%cache: !cache {qnt.donate = 0}, %rows: tensor<2x4x?x32xf16>, %q: !q,
                %n: tensor<2xi32>, %m: tensor<?x64xi1>, %s: tensor<8xf32>) -> (!cache, !q) {
  %new = qnt.update %cache, %rows at(%n) axis = 2 lenient rounding = nearest_away
      : (!cache, tensor<2x4x?x32xf16>, tensor<2xi32>) -> !cache
  %o = qnt.attention %q, %new, %new lengths(%n) mask(%m) sinks(%s) causal = true window = 9
      scale = 0.125 softcap = 30.0 unseen = mean lenient
      : (!q, !cache, !cache, tensor<2xi32>, tensor<?x64xi1>, tensor<8xf32>) -> !q
  return %new, %o : !cache, !q
}
