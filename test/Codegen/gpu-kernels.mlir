// RUN: quant-opt %s --qnt-apply-calling-convention=on-device --qnt-to-storage=fuse-activations=false --canonicalize --one-shot-bufferize --canonicalize \
// RUN:   --qnt-generate-gpu-kernels=chip=sm_80 --qnt-plan-buffers=on-device --canonicalize -o %t.launches
// RUN: FileCheck %s --check-prefix=LAUNCHES --implicit-check-not=qnt.storage < %t.launches
// RUN: quant-opt %t.launches --qnt-outline-gpu-kernels=chip=sm_80 -o %t.kernels
// RUN: FileCheck %s --check-prefix=KERNELS < %t.kernels
// RUN: not quant-opt %t.kernels --qnt-lower-launches 2>&1 | FileCheck %s --check-prefix=EARLY

// LAUNCHES: qnt.host.call "qnt_rt_workspace"
// LAUNCHES: gpu.launch
// LAUNCHES: nvvm.shfl.sync bfly
// LAUNCHES: gpu.launch
// LAUNCHES: nvvm.dot.accumulate.4way
// LAUNCHES: gpu.barrier

// Four launches share two kernels.
// KERNELS-COUNT-4: gpu.launch_func
// KERNELS: gpu.module @qnt_kernels [#nvvm.target<chip = "sm_80"
// KERNELS-COUNT-2: gpu.func
// KERNELS-NOT: gpu.func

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
