// RUN: quant-opt %s --split-input-file --qnt-shard="ranks=4 split=k" -verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// RUN: sed '/^.. -----/,$d' %s | quant-opt --qnt-shard="ranks=4 split=n" -o %t.n
// RUN: FileCheck %s --check-prefix=N < %t.n
// RUN: quant-opt %t.n --qnt-to-llvm | FileCheck %s --check-prefix=LLVM --implicit-check-not=MPI_Comm_split
// RUN: sed '/^.. -----/,$d' %s | quant-opt --qnt-shard="split=k mpi=openmpi" --qnt-to-llvm | FileCheck %s --check-prefix=OPEN
// RUN: quant-opt %t.n --qnt-to-nvvm | FileCheck %s --check-prefix=GPU
// RUN: not quant-opt %t.n --qnt-shard 2>&1 | FileCheck %s --check-prefix=TWICE
// RUN: not quant-opt %t.n --qnt-shard=split=m 2>&1 | FileCheck %s --check-prefix=OPTIONS

// LLVM-DAG: llvm.call @MPI_Comm_size
// LLVM-DAG: llvm.call @MPI_Allreduce
// OPEN-DAG: llvm.mlir.addressof @ompi_mpi_op_sum
// OPEN-DAG: llvm.mlir.addressof @ompi_mpi_op_max
// GPU: qnt.host.nccl_all_reduce
// TWICE: error: this module has a shard.grid already
// OPTIONS: error: expected ranks of 1 to

!w = !qnt.tensor<8x64xf32, #qnt.scheme<nvfp4>>

// CHECK: shard.grid @qnt.ranks(shape = 4)
// CHECK: @layer(%arg0: tensor<2x64xf32>, %arg1: tensor<8x16xf32> {qnt.share = 1 : i64, qnt.weight})
// CHECK-DAG: %[[GLOBAL:.*]] = shard.all_reduce {{.*}} reduction = max : tensor<f32>
// CHECK-DAG: %[[X:.*]] = shard.all_slice %arg0
// CHECK: %[[Y:.*]] = qnt.matmul %[[X]]
// CHECK: shard.all_reduce %[[Y]]
// N: %arg1: tensor<2x64xf32> {qnt.share = 0 : i64, qnt.weight}
// N: %[[Y:.*]] = qnt.matmul %arg0, {{.*}} -> tensor<2x2xf32>
// N: shard.all_gather %[[Y]]
func.func @layer(%x: tensor<2x64xf32>, %w: tensor<8x64xf32> {qnt.weight}) -> tensor<2x8xf32> {
  %q = qnt.quantize %w : (tensor<8x64xf32>) -> !w
  %y = qnt.matmul %x, %q transpose_rhs : (tensor<2x64xf32>, !w) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}

// -----

!w = !qnt.tensor<8x64xf32, #qnt.scheme<int4>>
func.func @blocks(%x: tensor<2x64xf32>, %w: !w {qnt.weight}) -> tensor<2x8xf32> {
  // expected-error @below {{can't cut K = 64 into 4 equal shares on block and word boundaries, which are 32 apart; the nearest that would be ranks=2}}
  %y = qnt.matmul %x, %w transpose_rhs : (tensor<2x64xf32>, !w) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}

// -----

!w = !qnt.tensor<8x20xf32, #qnt.scheme<bitnet>>
func.func @words(%x: tensor<2x20xf32>, %w: !w {qnt.weight}) -> tensor<2x8xf32> {
  // expected-error @below {{which are 16 apart; the nearest that would be K = 64}}
  %y = qnt.matmul %x, %w transpose_rhs : (tensor<2x20xf32>, !w) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}

// -----

!w = !qnt.tensor<8x64xf32, #qnt.scheme<int8>>
// CHECK-LABEL: @whole
// CHECK-NOT: shard.
func.func @whole(%x: tensor<2x64xf32>, %tied: !w {qnt.weight}, %varying: !w) -> (tensor<2x8xf32>, tensor<2x8xf32>, !w) {
  // expected-remark @below {{left these weights whole: another op needs them uncut}}
  %y = qnt.matmul %x, %tied transpose_rhs : (tensor<2x64xf32>, !w) -> tensor<2x8xf32>
  // expected-remark @below {{left this matmul whole}}
  %z = qnt.matmul %x, %varying transpose_rhs : (tensor<2x64xf32>, !w) -> tensor<2x8xf32>
  // expected-note @below {{that op}}
  return %y, %z, %tied : tensor<2x8xf32>, tensor<2x8xf32>, !w
}
