//===- Passes.td - Programs on several ranks ---------------*- tablegen -*-===//

#ifndef QNT_LIB_DISTRIBUTED_PASSES_TD
#define QNT_LIB_DISTRIBUTED_PASSES_TD

include "mlir/Pass/PassBase.td"

def ShardWeightsPass : Pass<"qnt-shard-weights", "ModuleOp"> {
  let summary = "Cuts the weights of matmuls across MPI ranks";
  let description = [{
    Annotates each matmul whose right side comes from `{qnt.weight}` arguments,
    and has `shard-partition` split it. Those arguments shrink to one rank's
    share, and `{qnt.share}` gives the axis. All other values stay whole on every
    rank. A cut must fall on block and word boundaries.

    With `split=layers`, a cut first runs from matmuls' columns through all that
    follows, up to the sums of other matmuls. Donated arguments on its way, such
    as caches, become shares too.
  }];
  let options = [
    Option<"ranks", "ranks", "int64_t", "2", "The number of ranks">,
    Option<"split", "split", "std::string", "\"n\"",
           "`layers` pairs columns with sums, `n` cuts the outputs, and `k` the sums">,
    Option<"mpi", "mpi", "std::string", "\"mpich\"",
           "The library's ABI: `mpich` or `openmpi`">];
  let dependentDialects = ["QntDialect", "DLTIDialect", "mpi::MPIDialect",
                           "shard::ShardDialect", "tensor::TensorDialect"];
}

def ExpandCollectivesPass : Pass<"qnt-expand-collectives", "ModuleOp"> {
  let summary = "Leaves only `all_reduce` and the rank's index of `shard` ops";
  let dependentDialects = ["QntDialect", "DLTIDialect", "affine::AffineDialect",
                           "cf::ControlFlowDialect", "linalg::LinalgDialect",
                           "tensor::TensorDialect"];
}

def CollectivesToMpiPass : Pass<"qnt-collectives-to-mpi", "ModuleOp"> {
  let summary = "Turns the remaining `shard` ops into `mpi` ops, or for a GPU NCCL's calls";
  let description = [{ Each function then checks the number of ranks. }];
  let dependentDialects = ["QntDialect", "affine::AffineDialect",
                           "bufferization::BufferizationDialect",
                           "cf::ControlFlowDialect", "LLVM::LLVMDialect",
                           "memref::MemRefDialect", "mpi::MPIDialect",
                           "scf::SCFDialect", "tensor::TensorDialect"];
}

def LowerMpiPass : Pass<"qnt-lower-mpi", "ModuleOp"> {
  let summary = "Turns `mpi` ops on planned buffers into calls of the library";
  let dependentDialects = ["LLVM::LLVMDialect"];
}

#endif // QNT_LIB_DISTRIBUTED_PASSES_TD
