// RUN: quant-opt %s --qnt-set-target="cpu=x86-64-v3 triple=x86_64-linux-gnu" --qnt-select-kernels --qnt-apply-calling-convention \
// RUN:   --qnt-to-storage --canonicalize --one-shot-bufferize --canonicalize --qnt-generate-kernels -o %t.kernels
// RUN: FileCheck %s --check-prefix=KERNELS --implicit-check-not=qnt.storage < %t.kernels
// RUN: quant-opt %t.kernels --qnt-plan-buffers -o %t.planned
// RUN: FileCheck %s --check-prefix=PLANNED --implicit-check-not=memref.alloc --implicit-check-not=qnt.host.copy < %t.planned
// RUN: quant-opt %t.planned --canonicalize --convert-scf-to-cf --qnt-lower-host | FileCheck %s --check-prefix=HOST --implicit-check-not=qnt.host
// RUN: not quant-opt %s --qnt-to-storage --qnt-generate-kernels 2>&1 | FileCheck %s --check-prefix=EARLY

// The two layers share one kernel.
// KERNELS-LABEL: func @f(
// KERNELS: qnt.host.parallel
// KERNELS: qnt.host.parallel
// KERNELS: llvm.func internal @qnt.kernel.matmul_dot(%arg0: !llvm.ptr, %arg1: i64)
// KERNELS: arith.divf {{.*}} : vector<32xf32>
// KERNELS: llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"
// KERNELS: llvm.call_intrinsic "llvm.x86.avx2.pmadd.wd"
// KERNELS-NOT: llvm.func

// The check of the output comes before any kernel.
// PLANNED-LABEL: func @f(
// PLANNED: qnt.host.require {{.*}} "extent 0 of output 0 must be"
// PLANNED: qnt.host.workspace
// PLANNED: qnt.host.parallel
// PLANNED-LABEL: func @f_extents(%arg0: !llvm.ptr, %arg1: index, %arg2: !llvm.ptr)
// PLANNED-LABEL: func @f_workspace(%arg0: !llvm.ptr, %arg1: index, %arg2: !llvm.ptr)

// HOST: func @f({{.*}}) -> i32
// HOST: %[[STATUS:.*]] = llvm.call @qnt_rt_parallel(%arg0,
// HOST: cf.cond_br %{{.*}}, ^{{.*}}, ^{{.*}}(%[[STATUS]] : i32)

// EARLY: expected row-major memrefs; run --one-shot-bufferize first

!x = tensor<?x256xf32>
!a = !qnt.tensor<?x256xf32, #qnt.scheme<int8>>
!w = !qnt.tensor<256x256xf32, #qnt.scheme<bitnet>>

func.func @f(%x: !x, %w: !w) -> !x {
  %a = qnt.quantize %x : (!x) -> !a
  %y = qnt.ternary_matmul %a, %w transpose_rhs : (!a, !w) -> !x
  %b = qnt.quantize %y : (!x) -> !a
  %z = qnt.ternary_matmul %b, %w transpose_rhs : (!a, !w) -> !x
  return %z : !x
}
