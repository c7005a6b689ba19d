// RUN: quant-opt %s --qnt-to-nvvm --mlir-print-ir-after=qnt-to-storage -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not=storage.check_indices --implicit-check-not=storage.matmul

!cache = tensor<1x1x64x16xf32>
!rows = tensor<1x1x1x16xf32>
!w = !qnt.tensor<16x64xf32, #qnt.scheme<int4>>

// Keys and values are one product, and their writes check the position once.
// CHECK: storage.matmul
// CHECK: storage.check_indices
// CHECK-COUNT-2: storage.insert
func.func @append(%x: tensor<1x1x1x64xf32>, %wk: !w {qnt.weight}, %wv: !w {qnt.weight},
                  %keys: !cache {qnt.donate = 0}, %values: !cache {qnt.donate = 1},
                  %at: tensor<i32>) -> (!cache, !cache) {
  %k = qnt.matmul %x, %wk transpose_rhs : (tensor<1x1x1x64xf32>, !w) -> !rows
  %v = qnt.matmul %x, %wv transpose_rhs : (tensor<1x1x1x64xf32>, !w) -> !rows
  %ks = qnt.update %keys, %k at(%at) axis = 2 : (!cache, !rows, tensor<i32>) -> !cache
  %vs = qnt.update %values, %v at(%at) axis = 2 : (!cache, !rows, tensor<i32>) -> !cache
  return %ks, %vs : !cache, !cache
}

// The same for the function without its weights.
// CHECK: storage.matmul
// CHECK: storage.check_indices
