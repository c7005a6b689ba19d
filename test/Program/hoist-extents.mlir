// RUN: quant-opt %s --qnt-hoist-extents | FileCheck %s

// CHECK: %[[TWICE:.*]] = arith.addi %arg1, %arg1
// CHECK: %[[EXTENT:.*]] = arith.select %arg0, %[[TWICE]], %arg1
// CHECK: scf.if
// CHECK: return %[[EXTENT]]
func.func @extent_of_a_branch(%c: i1, %n: index) -> index {
  %extent = scf.if %c -> index {
    %twice = arith.addi %n, %n : index
    scf.yield %twice : index
  } else {
    scf.yield %n : index
  }
  return %extent : index
}
