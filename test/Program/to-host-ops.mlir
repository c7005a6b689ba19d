// RUN: quant-opt %s --qnt-to-host-ops | FileCheck %s

// CHECK-LABEL: @extract
// CHECK: qnt.host.require {{.*}} index 0 must be under"(%arg1,
// CHECK: tensor.extract
func.func @extract(%x: tensor<4xf32>, %i: index) -> f32 {
  %v = tensor.extract %x[%i] : tensor<4xf32>
  return %v : f32
}

// CHECK-LABEL: @bitcast
// CHECK: qnt.view %arg0[%c0] sizes() : tensor<4xf32> to tensor<4xi32>
func.func @bitcast(%x: tensor<4xf32>) -> tensor<4xi32> {
  %v = tensor.bitcast %x : tensor<4xf32> to tensor<4xi32>
  return %v : tensor<4xi32>
}

// CHECK-LABEL: @assertion
// CHECK: qnt.host.require %arg0, "cf.assert on line [[#@LINE+2]]: too long
func.func @assertion(%c: i1) {
  cf.assert %c, "too long"
  return
}
