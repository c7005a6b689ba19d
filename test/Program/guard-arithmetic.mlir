// RUN: quant-opt %s --qnt-guard-arithmetic --qnt-canonicalize | FileCheck %s

// CHECK-LABEL: @host
// CHECK: qnt.host.require {{.*}}division by zero
// CHECK: qnt.host.require {{.*}}overflow
// CHECK: %[[SAFE:.*]] = arith.select
// CHECK: arith.divsi %arg0, %[[SAFE]]
func.func @host(%a: i32, %b: i32) -> i32 {
  %y = arith.divsi %a, %b : i32
  return %y : i32
}

// CHECK-LABEL: @kernel
// CHECK: %[[NONZERO:.*]] = arith.cmpi ne
// CHECK-NEXT: cf.assert %[[NONZERO]]
// CHECK-NEXT: arith.remui
func.func @kernel(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi32> {
  %y = linalg.map { arith.remui } ins(%a, %b : tensor<4xi32>, tensor<4xi32>)
      outs(%a : tensor<4xi32>)
  return %y : tensor<4xi32>
}

// CHECK-LABEL: @safe_constants
// CHECK-NEXT: arith.constant 3
// CHECK-NEXT: arith.divsi
// CHECK-NEXT: arith.shli
// CHECK-NEXT: return
func.func @safe_constants(%a: i32) -> i32 {
  %three = arith.constant 3 : i32
  %b = arith.divsi %a, %three : i32
  %c = arith.shli %b, %three : i32
  return %c : i32
}

// CHECK-LABEL: @shift
// CHECK: %[[AMOUNT:.*]] = arith.minui %arg1, %c31_i32
// CHECK: arith.shrsi %arg0, %[[AMOUNT]]
func.func @shift(%a: i32, %b: i32) -> i32 {
  %y = arith.shrsi %a, %b : i32
  return %y : i32
}

// CHECK-LABEL: @conversion
// CHECK: arith.fptosi
// CHECK-COUNT-3: arith.select
func.func @conversion(%x: f32) -> i8 {
  %y = arith.fptosi %x : f32 to i8
  return %y : i8
}
