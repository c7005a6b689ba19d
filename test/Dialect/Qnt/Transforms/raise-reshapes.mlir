// RUN: quant-opt %s --qnt-raise-reshapes | FileCheck %s

// CHECK-LABEL: @dynamic
// CHECK-SAME: %[[X:.*]]: tensor<?xf32>, %[[ROWS:.*]]: index
// CHECK-NOT: cf.assert
// CHECK: qnt.reshape %[[X]] sizes(%[[ROWS]]) : (tensor<?xf32>, index) -> tensor<?x4xf32>
func.func @dynamic(%x: tensor<?xf32>, %rows: index) -> tensor<?x4xf32> {
  %c4 = arith.constant 4 : index
  %shape = tensor.from_elements %rows, %c4 : tensor<2xindex>
  %y = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// CHECK-LABEL: @shape_may_disagree
// CHECK: cf.assert %{{.*}}, "extent 0 of a tensor.reshape must be 8, as in its type"
// CHECK: qnt.reshape
func.func @shape_may_disagree(%x: tensor<2x4xf32>, %shape: tensor<1xi32>) -> tensor<8xf32> {
  %y = tensor.reshape %x(%shape) : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: @unranked
// CHECK: tensor.reshape
func.func @unranked(%x: tensor<8xf32>, %shape: tensor<?xi32>) -> tensor<*xf32> {
  %y = tensor.reshape %x(%shape) : (tensor<8xf32>, tensor<?xi32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
