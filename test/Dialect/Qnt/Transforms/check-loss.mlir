// RUN: quant-opt %s --qnt-check-loss --qnt-hoist-weights=keep-original=false | FileCheck %s
// RUN: quant-opt %s --qnt-check-loss=allow-loss | FileCheck %s --check-prefix=ALLOWED

!w = !qnt.tensor<8x64xf32, #qnt.scheme<int4>>

// The assertions run at load, and not in each call.
// CHECK-LABEL: @layer_prepack(
// CHECK: cf.assert {{.*}} "quantizing wq: a value isn't finite
// CHECK: cf.assert {{.*}} "quantizing wq: a scale saturates
// CHECK: cf.assert {{.*}} "quantizing wq: most blocks are too small
// CHECK-LABEL: @layer_prepacked(
// CHECK-NEXT: qnt.matmul
// ALLOWED: qnt.quantize %arg1 :
// ALLOWED-NEXT: qnt.matmul
func.func @layer(%x: tensor<1x64xf32>, %f: tensor<8x64xf32> {qnt.weight}) -> tensor<1x8xf32> {
  %w = qnt.quantize %f {qnt.check_loss = "wq"} : (tensor<8x64xf32>) -> !w
  %y = qnt.matmul %x, %w transpose_rhs : (tensor<1x64xf32>, !w) -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}
