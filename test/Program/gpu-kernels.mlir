// RUN: quant-opt %s --qnt-set-target=chip=sm_80 --qnt-apply-calling-convention --qnt-to-storage --canonicalize --one-shot-bufferize \
// RUN:   --canonicalize --qnt-generate-kernels --qnt-plan-buffers --canonicalize -o %t.kernels
// RUN: FileCheck %s --implicit-check-not=qnt.storage < %t.kernels
// RUN: not quant-opt %t.kernels --qnt-lower-launches 2>&1 | FileCheck %s --check-prefix=EARLY

// Four launches share two kernels.
// CHECK: qnt.host.workspace
// CHECK-COUNT-4: gpu.launch_func
// CHECK: gpu.module @qnt_kernels [#nvvm.target<chip = "sm_80"
// CHECK: gpu.func
// CHECK: nvvm.shfl.sync bfly
// CHECK: gpu.func
// CHECK: nvvm.dot.accumulate.4way
// CHECK: gpu.barrier
// CHECK-NOT: gpu.func

// EARLY: run --gpu-module-to-binary=format=isa first

!x = tensor<1x256xf32>
!a = !qnt.tensor<1x256xf32, #qnt.scheme<int8>>
!w = !qnt.tensor<256x256xf32, #qnt.scheme<bitnet>>

func.func @f(%x: !x, %w: !w) -> !x {
  %a = qnt.quantize %x : (!x) -> !a
  %y = qnt.ternary_matmul %a, %w transpose_rhs : (!a, !w) -> !x
  %b = qnt.quantize %y : (!x) -> !a
  %z = qnt.ternary_matmul %b, %w transpose_rhs : (!a, !w) -> !x
  return %z : !x
}
