//===- Passes.td - Compiling whole programs ----------------*- tablegen -*-===//

#ifndef QNT_LIB_PROGRAM_PASSES_TD
#define QNT_LIB_PROGRAM_PASSES_TD

include "mlir/Pass/PassBase.td"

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

def ApplyCallingConventionPass
    : Pass<"qnt-apply-calling-convention", "ModuleOp"> {
  let summary = "Gives functions a context, raw buffers and extents";
  let description = [{
    Rewrites each function to take a context, then the pointers and dynamic
    extents of its inputs, then those of its outputs. It returns the outputs'
    dynamic extents, from which `qnt-plan-buffers` derives `f_extents`.
  }];
  let dependentDialects = ["QntDialect", "bufferization::BufferizationDialect",
                           "LLVM::LLVMDialect", "memref::MemRefDialect",
                           "tensor::TensorDialect"];
}

def CarryInBuffersPass : Pass<"qnt-carry-in-buffers"> {
  let summary = "Takes tensors out of the signatures of loops";
  let description = [{
    A loop keeps each tensor that it carries in one buffer, so the shape must
    stay the same. That is the first value's own buffer, unless the value is
    still needed. A branch gives a quantized tensor as its planes.
  }];
  let dependentDialects = ["QntDialect", "bufferization::BufferizationDialect",
                           "LLVM::LLVMDialect", "memref::MemRefDialect",
                           "tensor::TensorDialect"];
}

def PassAddressesPass : Pass<"qnt-pass-addresses"> {
  let summary = "Makes host code use addresses in place of memrefs";
  let description = [{
    `scf.if` and `arith.select` give an address and extents in place of each.
    `memref.load` becomes a read by the runtime.
  }];
  let dependentDialects = CarryInBuffersPass.dependentDialects;
}

def MarkKernelsPass : Pass<"qnt-mark-kernels", "ModuleOp"> {
  let summary = "Tells a profiler where each kernel starts";
  let description = [{
    Before each storage op on memrefs and each copy, the runtime gets the op's
    name, its location and the bytes that it touches.
  }];
  let dependentDialects = ["QntDialect", "LLVM::LLVMDialect",
                           "memref::MemRefDialect"];
}

def ToHostOpsPass : Pass<"qnt-to-host-ops"> {
  let summary = "Lowers the reads and assertions that are outside kernels";
  let description = [{
    `tensor.extract` gets checks of its indices, `tensor.bitcast` becomes a view,
    and `cf.assert` an error status.
  }];
  let dependentDialects = CarryInBuffersPass.dependentDialects;
}

def HoistExtentsPass : Pass<"qnt-hoist-extents"> {
  let summary = "Computes extents before the `scf` ops that need them";
  let description = [{ The workspace can then be planned ahead of any loop. }];
}

def ExpandHostFloatsPass : Pass<"qnt-expand-host-floats"> {
  let summary = "Computes on the host's floats as kernels do";
  let description = [{
    For `f16` and `bf16`, LLVM would call conversions that not every system's
    libraries have. For `maximumf` and `minimumf`, `--arith-expand` would ignore
    the sign of a zero.
  }];
  let dependentDialects = ["LLVM::LLVMDialect", "vector::VectorDialect"];
}

def GenerateKernelsPass : Pass<"qnt-generate-kernels", "ModuleOp"> {
  let summary = "Turns storage ops on memrefs into kernels for the module's target";
  let description = [{
    A CPU's kernels are tasks of the thread pool, and a GPU's are functions of
    one `gpu.module`. Equal ops share their code. Matmuls follow their plans, and
    one without a plan that applies gets a new one.
  }];
  let dependentDialects = ["QntDialect", "gpu::GPUDialect", "LLVM::LLVMDialect",
                           "memref::MemRefDialect", "NVVM::NVVMDialect",
                           "scf::SCFDialect", "vector::VectorDialect"];
}

def CallKernelsPass : Pass<"qnt-call-kernels", "ModuleOp"> {
  let summary = "Puts each storage op into a function on memrefs";
  let description = [{
    The host's tensors meet it through `bufferization.to_buffer` and `to_tensor`.
    It takes inputs of any strides, and on a CPU copies those that turn out not
    to be row-major. Equal ops share their function.
  }];
  let dependentDialects = CarryInBuffersPass.dependentDialects #
                          ["cf::ControlFlowDialect", "scf::SCFDialect"];
}

def DetachRuntimePass : Pass<"qnt-detach-runtime", "ModuleOp"> {
  let summary = "Gives generated kernels upstream's ops in place of our runtime";
  let description = [{
    Runs after `qnt-call-kernels` and `qnt-generate-kernels`. Tasks become an
    `scf.forall`, workspace is allocated and freed in each call, and a bad index
    fails a `cf.assert`.
  }];
  let options = [Option<"processors", "processors", "int64_t", "0",
      "The most tasks of a kernel, or a GPU's multiprocessors. By default this "
      "machine's cores, or the chip's usual number">];
  let dependentDialects = CallKernelsPass.dependentDialects # ["gpu::GPUDialect"];
}

def LowerCallsPass : Pass<"qnt-lower-calls", "ModuleOp"> {
  let summary = "Calls the functions that have no body, as C functions";
  let description = [{
    [Calling](calling.md#your-own-kernels) has the convention.
  }];
  let dependentDialects = CarryInBuffersPass.dependentDialects;
}

def PlanBuffersPass : Pass<"qnt-plan-buffers", "ModuleOp"> {
  let summary = "Puts results in the caller's buffers, the rest in a workspace";
  let description = [{
    Moves all checks of extents to the start of each function, so that a call
    that fails touches no memory. Buffers whose lives don't overlap share
    workspace. Adds `f_workspace`, and `f_extents` if an output is dynamic.
  }];
  let dependentDialects = ["LLVM::LLVMDialect"];
}

def SplitEntriesPass : Pass<"qnt-split-entries", "ModuleOp"> {
  let summary = "Cuts long host code into short functions";
  let description = [{
    LLVM takes quadratic time over a long function. The parts pass values through
    one frame on the stack. Runs on planned buffers and outlined kernels, before
    `convert-scf-to-cf`.
  }];
  let options = [Option<"partSize", "part-size", "int64_t", "256",
      "About how many ops a part has. Blocks under twice that stay whole">];
  let dependentDialects = ["arith::ArithDialect", "LLVM::LLVMDialect"];
}

#endif // QNT_LIB_PROGRAM_PASSES_TD
