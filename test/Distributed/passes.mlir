// Each pass on what the one before it leaves.
//
// RUN: quant-opt %s --qnt-shard-weights="ranks=2 split=n" --canonicalize -o %t.shares
// RUN: FileCheck %s --check-prefix=SHARES < %t.shares
// RUN: quant-opt %t.shares --qnt-expand-collectives -o %t.sums
// RUN: FileCheck %s --check-prefix=SUMS --implicit-check-not=shard.all_gather < %t.sums
// RUN: quant-opt %t.sums --qnt-collectives-to-mpi | FileCheck %s --check-prefix=MPI --implicit-check-not=shard.
// RUN: quant-opt %t.shares --qnt-to-llvm --mlir-print-ir-after=qnt-lower-mpi -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CALLS --implicit-check-not=mpi.allreduce

// SHARES: %arg1: !qnt.tensor<4x64xf32, {{.*}} {qnt.share = 0 : i64, qnt.weight}
// SHARES: shard.all_gather
// SUMS: shard.process_linear_index
// SUMS: shard.all_reduce
// MPI: mpi.comm_size
// MPI: mpi.allreduce
// CALLS: llvm.call @MPI_Allreduce

!w = !qnt.tensor<8x64xf32, #qnt.scheme<int8>>

func.func @layer(%x: tensor<2x64xf32>, %w: !w {qnt.weight}) -> tensor<2x8xf32> {
  %y = qnt.matmul %x, %w transpose_rhs : (tensor<2x64xf32>, !w) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}
