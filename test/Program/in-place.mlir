// RUN: quant-opt %s --qnt-to-llvm --mlir-print-ir-after=qnt-plan-buffers -o /dev/null 2>&1 | FileCheck %s
// RUN: quant-opt %s --qnt-explain -o /dev/null 2>&1 | FileCheck %s --check-prefix=WHY

!cache = !qnt.tensor<2x4x512x64xf32, #qnt.scheme<int8>>
!rows = tensor<2x4x?x64xf32>
!table = tensor<?x64xf32>

// CHECK-LABEL: func @donated(
// CHECK-NOT: qnt.host.copy
// WHY: [[#@LINE+2]]:10: remark: writes in place
func.func @donated(%cache: !cache {qnt.donate = 0}, %rows: !rows, %at: tensor<2xi32>) -> !cache {
  %new = qnt.update %cache, %rows at(%at) axis = 2 : (!cache, !rows, tensor<2xi32>) -> !cache
  return %new : !cache
}

// CHECK-LABEL: func @in_loops(
// CHECK-NOT: qnt.host.copy
// CHECK-NOT: qnt.host.workspace
// WHY: remark: writes in place
// WHY: remark: writes in place
func.func @in_loops(%a: !table {tf.aliasing_output = 1 : i32}, %b: !table {iree.abi.output = 0 : index},
                    %row: tensor<64xf32>, %n: index) -> (!table, !table) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a, %y = %b) -> (!table, !table) {
    %next = tensor.insert_slice %row into %x[%i, 0] [1, 64] [1, 1] : tensor<64xf32> into !table
    %filled = scf.for %j = %c0 to %i step %c1 iter_args(%z = %y) -> !table {
      %set = tensor.insert %one into %z[%i, %j] : !table
      scf.yield %set : !table
    }
    scf.yield %next, %filled : !table, !table
  }
  return %r#1, %r#0 : !table, !table
}

// CHECK-LABEL: func @through_views(
// CHECK-NOT: qnt.host.copy
// CHECK-NOT: qnt.host.workspace
// CHECK-COUNT-1: qnt.host.parallel
// CHECK-NOT: qnt.host.parallel
// WHY: remark: a view of its source
// WHY: remark: writes in place
func.func @through_views(%x: tensor<8x64xf32> {qnt.donate = 0}, %rows: tensor<4x32xf32>, %i: index) -> tensor<8x64xf32> {
  %flat = qnt.reshape %x : (tensor<8x64xf32>) -> tensor<16x32xf32>
  %part = tensor.extract_slice %rows[1, 8] [2, 16] [1, 1] : tensor<4x32xf32> to tensor<2x16xf32>
  %new = tensor.insert_slice %part into %flat[%i, 0] [2, 16] [1, 1] : tensor<2x16xf32> into tensor<16x32xf32>
  %back = qnt.reshape %new : (tensor<16x32xf32>) -> tensor<8x64xf32>
  return %back : tensor<8x64xf32>
}

// CHECK-LABEL: func @not_donated(
// CHECK: qnt.host.copy
// WHY: remark: copies its target, which is the caller's; mark argument 0 {qnt.donate = RESULT}
func.func @not_donated(%cache: !cache, %rows: !rows, %at: tensor<i64>) -> !cache {
  %new = qnt.update %cache, %rows at(%at) axis = 2 : (!cache, !rows, tensor<i64>) -> !cache
  return %new : !cache
}

// CHECK-LABEL: func @still_needed(
// CHECK: qnt.host.copy
// WHY: remark: copies its target, whose old value is still needed
// WHY: [[#@LINE+3]]:3: note: it is read here
func.func @still_needed(%cache: !cache {qnt.donate = 0}, %rows: !rows, %at: tensor<i64>) -> (!cache, !cache) {
  %new = qnt.update %cache, %rows at(%at) axis = 2 : (!cache, !rows, tensor<i64>) -> !cache
  return %new, %cache : !cache, !cache
}
