// RUN: quant-opt %s --qnt-to-storage --one-shot-bufferize --canonicalize --qnt-mark-kernels | FileCheck %s

// CHECK: llvm.mlir.global {{.*}}("cast mark-kernels.mlir:[[#@LINE+5]]:8\00")
// CHECK: %[[BYTES:.*]] = arith.constant 48 : index
// CHECK: qnt.host.mark %{{.*}}, %[[BYTES]]
// CHECK-NEXT: qnt.storage.cast
func.func @main(%x: tensor<8xf32>) -> tensor<8xf16> {
  %y = qnt.cast %x : (tensor<8xf32>) -> tensor<8xf16>
  return %y : tensor<8xf16>
}
