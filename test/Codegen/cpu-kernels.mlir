// RUN: quant-opt %s --qnt-apply-calling-convention --qnt-to-storage --canonicalize --one-shot-bufferize --canonicalize -o %t.buffers
// RUN: quant-opt %t.buffers --qnt-generate-cpu-kernels="cpu=x86-64-v3 triple=x86_64-linux-gnu" -o %t.loops
// RUN: FileCheck %s --check-prefix=LOOPS --implicit-check-not=qnt.storage < %t.loops
// RUN: quant-opt %t.loops --qnt-plan-buffers -o %t.planned
// RUN: FileCheck %s --check-prefix=PLANNED --implicit-check-not=memref.alloc --implicit-check-not=qnt_rt_copy < %t.planned
// RUN: quant-opt %t.planned --qnt-outline-cpu-kernels -o %t.tasks
// RUN: FileCheck %s --check-prefix=TASKS < %t.tasks
// RUN: quant-opt %t.tasks --canonicalize --convert-scf-to-cf --qnt-lower-host | FileCheck %s --check-prefix=HOST --implicit-check-not=qnt.host
// RUN: not quant-opt %s --qnt-to-storage --qnt-generate-cpu-kernels 2>&1 | FileCheck %s --check-prefix=EARLY

// LOOPS-LABEL: func @f(
// LOOPS: scf.parallel
// LOOPS: arith.divf {{.*}} : vector<32xf32>
// LOOPS: llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"
// LOOPS: llvm.call_intrinsic "llvm.x86.avx2.pmadd.wd"

// The check of the output comes before any kernel.
// PLANNED-LABEL: func @f(
// PLANNED: qnt.host.require {{.*}} "extent 0 of output 0 must be"
// PLANNED: qnt.host.call "qnt_rt_workspace"
// PLANNED: scf.parallel
// PLANNED-LABEL: func @f_extents(%arg0: !llvm.ptr, %arg1: index, %arg2: !llvm.ptr)
// PLANNED-LABEL: func @f_workspace(%arg0: !llvm.ptr, %arg1: index, %arg2: !llvm.ptr)

// The two layers share one kernel.
// TASKS-COUNT-2: qnt.host.call "qnt_rt_parallel"
// TASKS: llvm.func internal @qnt.kernel(%arg0: !llvm.ptr, %arg1: i64)
// TASKS-NOT: llvm.func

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
