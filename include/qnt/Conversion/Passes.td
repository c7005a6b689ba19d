//===- Passes.td - From quantized tensors to buffers -------*- tablegen -*-===//

#ifndef QNT_CONVERSION_PASSES_TD
#define QNT_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

class MemoryOption
    : Option<"onDevice", "on-device", "bool", "false",
             "Buffers are in CUDA device memory">;

def ImportUpstreamQuantPass : Pass<"qnt-import-upstream-quant", "ModuleOp"> {
  let summary = "Converts upstream's uniform quantized types and their casts";
  let description = [{
    Tensors of `!quant.uniform`, per tensor, per axis or sub-channel, become
    `!qnt.tensor` in functions, calls and `scf` ops. Their scales become
    constants, rounded to `f32`. `qcast` then rounds to nearest even and
    saturates. A type that no scheme expresses, or that another op uses, stays
    as it is, with a remark.
  }];
  let dependentDialects = ["QntDialect", "tensor::TensorDialect"];
}

def SplitTypesPass : Pass<"qnt-split-types", "ModuleOp"> {
  let summary = "Passes quantized tensors as their storage";
  let description = [{
    In signatures, calls, `scf` ops and `arith.select`, each `!qnt.tensor`
    becomes its storage tensors and then its dynamic extents.
  }];
  let dependentDialects = ["QntDialect"];
}

def CarryInBuffersPass : Pass<"qnt-carry-in-buffers"> {
  let summary = "Takes tensors out of the signatures of `scf` ops";
  let description = [{
    A loop keeps each tensor that it carries in one buffer, so the shape must
    stay the same. A branch gives addresses and extents. `tensor.extract`
    becomes a read by the runtime, and `cf.assert` an error status.
  }];
  let options = [MemoryOption<>];
  let dependentDialects = ["QntDialect", "bufferization::BufferizationDialect",
                           "LLVM::LLVMDialect", "memref::MemRefDialect",
                           "tensor::TensorDialect"];
}

def HoistExtentsPass : Pass<"qnt-hoist-extents"> {
  let summary = "Computes extents before the `scf` ops that need them";
  let description = [{ The workspace can then be planned ahead of any loop. }];
}

def GuardLoopsPass : Pass<"qnt-guard-loops"> {
  let summary = "Makes a step under 1 an error, and every `scf.for` end";
  let description = [{
    Asserts that the step is positive. A loop whose step isn't 1 then counts its
    trips, since its last increment could wrap around. The pipelines run this
    before any fold, which may remove a loop with a bad step.
  }];
  let dependentDialects = ["arith::ArithDialect", "cf::ControlFlowDialect"];
}

def GuardArithmeticPass : Pass<"qnt-guard-arithmetic"> {
  let summary = "Defines the integer ops that upstream leaves undefined";
  let description = [{
    A division or remainder by zero, or of the least integer by -1, becomes an
    error status. A shift by the type's width or more shifts every bit out. A
    float that an integer type can't hold saturates, and NaN becomes 0. Ops
    whose constant operand rules these out stay as they are, so run this after
    fusion.
  }];
  let dependentDialects = ["QntDialect", "cf::ControlFlowDialect"];
}

def CheckProgramPass : Pass<"qnt-check-program", "ModuleOp"> {
  let summary = "Refuses what the pipelines can't compile";
  let description = [{
    Runs after inlining, and gives a located error for each op or signature
    that later passes have no lowering for.
  }];
}

def ShardWeightsPass : Pass<"qnt-shard-weights", "ModuleOp"> {
  let summary = "Cuts the weights of matmuls across MPI ranks";
  let description = [{
    Annotates each matmul whose right side comes from `{qnt.weight}` arguments,
    and has `shard-partition` split it. Those arguments shrink to one rank's
    share, and `{qnt.share}` gives the axis. All other values stay whole on every
    rank. A cut must fall on block and word boundaries.
  }];
  let options = [
    Option<"ranks", "ranks", "int64_t", "2", "The number of ranks">,
    Option<"split", "split", "std::string", "\"n\"",
           "`n` cuts the outputs, and `k` the sums">,
    Option<"mpi", "mpi", "std::string", "\"mpich\"",
           "The library's ABI: `mpich` or `openmpi`">];
  let dependentDialects = ["QntDialect", "DLTIDialect", "mpi::MPIDialect",
                           "shard::ShardDialect", "tensor::TensorDialect"];
}

def ExpandCollectivesPass : Pass<"qnt-expand-collectives", "ModuleOp"> {
  let summary = "Leaves only `all_reduce` and the rank's index of `shard` ops";
  let options = [MemoryOption<>];
  let dependentDialects = ["QntDialect", "affine::AffineDialect",
                           "cf::ControlFlowDialect", "linalg::LinalgDialect",
                           "tensor::TensorDialect"];
}

def CollectivesToMpiPass : Pass<"qnt-collectives-to-mpi", "ModuleOp"> {
  let summary = "Turns the remaining `shard` ops into `mpi` ops";
  let description = [{ Each function then checks the number of ranks. }];
  let dependentDialects = ["QntDialect", "affine::AffineDialect",
                           "bufferization::BufferizationDialect",
                           "cf::ControlFlowDialect", "LLVM::LLVMDialect",
                           "memref::MemRefDialect", "mpi::MPIDialect",
                           "scf::SCFDialect", "tensor::TensorDialect"];
}

def ApplyCallingConventionPass
    : Pass<"qnt-apply-calling-convention", "ModuleOp"> {
  let summary = "Gives functions a context, raw buffers and extents";
  let description = [{
    Rewrites each function to take a context, then the pointers and dynamic
    extents of its inputs, then those of its outputs. It returns the outputs'
    dynamic extents, from which `qnt-plan-buffers` derives `f_extents`.
  }];
  let options = [MemoryOption<>];
  let dependentDialects = ["QntDialect", "bufferization::BufferizationDialect",
                           "LLVM::LLVMDialect", "memref::MemRefDialect",
                           "tensor::TensorDialect"];
}

def ToStoragePass : Pass<"qnt-to-storage"> {
  let summary = "Splits quantized tensors into their storage tensors";
  let description = [{
    Turns each op into destination-passing `qnt.storage` ops on plain tensors,
    with a check for each pair of dynamic extents that must agree. A `quantize`
    that only feeds a tuned matmul's left side is fused into it, and so is an
    elementwise `linalg.generic` that is the only user of any matmul. `assemble`
    and `disassemble` stay only where a quantized tensor meets a foreign op.
  }];
  let options = [
    Option<"fuseActivations", "fuse-activations", "bool", "true",
           "Let matmul kernels quantize their left side">,
    Option<"allElementwise", "all-elementwise", "bool", "false",
           "Also lower each `linalg.generic` that is no epilogue">,
    Option<"fuseEpilogues", "fuse-epilogues", "bool", "true",
           "Let matmul kernels compute the elementwise op that follows">,
    Option<"onDevice", "on-device", "bool", "false",
           "Fuse only the activations that a GPU's kernels can quantize">];
  let dependentDialects = ["QntDialect", "bufferization::BufferizationDialect",
                           "tensor::TensorDialect"];
}

#endif // QNT_CONVERSION_PASSES_TD
