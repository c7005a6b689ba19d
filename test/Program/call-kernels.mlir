// RUN: quant-opt %s --qnt-set-target=cpu=x86-64-v3 --qnt-split-types --qnt-to-storage=all-elementwise=false --canonicalize --qnt-call-kernels -o %t
// RUN: FileCheck %s < %t
// RUN: quant-opt %t --qnt-generate-kernels --canonicalize --qnt-detach-runtime=processors=3 | FileCheck %s --check-prefix=ALONE --implicit-check-not=qnt.host

!f = tensor<512x512xf32>
!q = !qnt.tensor<512x512xf32, #qnt.scheme<int8>>

// Equal ops share a function, and the host's own op stays.
// CHECK: call @qnt.quantize(
// CHECK: arith.negf
// CHECK: call @qnt.quantize(
// CHECK: func.func private @qnt.quantize(%arg0: memref<512x512xf32, strided<[?, ?], offset: ?>>
// CHECK: qnt.storage.quantize
// CHECK-NOT: func.func

// ALONE: func.func private @qnt.quantize(
// ALONE: llvm.call @aligned_alloc
// ALONE: scf.forall
// ALONE: llvm.call @free
func.func @f(%x: !f) -> (!q, !q) {
  %y = qnt.quantize %x : (!f) -> !q
  %negated = arith.negf %x : !f
  %z = qnt.quantize %negated : (!f) -> !q
  return %y, %z : !q, !q
}
