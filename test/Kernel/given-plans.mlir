// RUN: quant-opt %s --qnt-select-kernels="cpu=x86-64-v3 triple=x86_64-linux-gnu" --split-input-file -verify-diagnostics | FileCheck %s

!w = !qnt.tensor<8x64xf32, #qnt.scheme<int4>>
// CHECK: qnt.matmul {{.*}} #qnt.plan<[<family = "fma", rows = 2, columns = 64>]>
func.func @kept(%x: tensor<8x64xf32>, %w: !w {qnt.weight}) {
  %y = qnt.matmul %x, %w transpose_rhs {qnt.plan = #qnt.plan<[<family = "fma", rows = 2, columns = 64>]>} : (tensor<8x64xf32>, !w) -> tensor<8x8xf32>
  return
}

// -----

func.func @family_of_a_gpu(%x: tensor<8x64xf32>) {
  // expected-error @below {{can't use the batch kernel: the target has no such family; remove its qnt.plan}}
  %y = qnt.matmul %x, %x transpose_rhs {qnt.plan = #qnt.plan<[<family = "batch">]>} : (tensor<8x64xf32>, tensor<8x64xf32>) -> tensor<8x8xf32>
  return
}

// -----

!w = !qnt.tensor<8x64xf32, #qnt.scheme<int4>>
func.func @tile_too_tall(%x: tensor<8x64xf32>, %w: !w {qnt.weight}) {
  // expected-error @below {{can't use the fma kernel: expected 1 to 16 rows}}
  %y = qnt.matmul %x, %w transpose_rhs {qnt.plan = #qnt.plan<[<family = "fma", rows = 99, columns = 16>]>} : (tensor<8x64xf32>, !w) -> tensor<8x8xf32>
  return
}
