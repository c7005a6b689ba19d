//===- Passes.td - From buffers to kernels and host code ---*- tablegen -*-===//

#ifndef QNT_CODEGEN_PASSES_TD
#define QNT_CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar kernelDialects = ["LLVM::LLVMDialect", "memref::MemRefDialect",
                         "scf::SCFDialect", "vector::VectorDialect"];

defvar cpuOptions = [
  Option<"cpu", "cpu", "std::string", "\"native\"", "The CPU">,
  Option<"triple", "triple", "std::string", "",
         "The CPU's triple; by default the host's">];
defvar outlineOption = Option<"outline", "outline", "bool", "false",
    "Also outline the kernels, and generate those of equal ops only once">;

def GenerateCpuKernelsPass : Pass<"qnt-generate-cpu-kernels", "ModuleOp"> {
  let summary = "Turns storage ops into vectorized `scf.parallel` loops";
  let options = cpuOptions # [outlineOption];
  let dependentDialects = kernelDialects;
}

def GenerateGpuKernelsPass : Pass<"qnt-generate-gpu-kernels", "ModuleOp"> {
  let summary = "Turns storage ops into `gpu.launch` ops";
  let options = [Option<"chip", "chip", "std::string", "\"sm_90\"", "The GPU">,
                 outlineOption];
  let dependentDialects =
      kernelDialects # ["gpu::GPUDialect", "NVVM::NVVMDialect"];
}

def StorageToLinalgPass : Pass<"qnt-storage-to-linalg"> {
  let summary = "Turns storage ops on tensors into `linalg.generic`";
  let description = [{
    The ops must have nothing fused into them, and no kernel layout. Their
    bodies use the same arithmetic as generated kernels, and give the same bits.
  }];
  let options = [Option<"keepHostOps", "keep-host-ops", "bool", "false",
      "Keep checks and fills of memrefs, in place of `cf.assert` and `linalg.fill`">];
  let dependentDialects = ["cf::ControlFlowDialect", "linalg::LinalgDialect",
                           "math::MathDialect", "memref::MemRefDialect",
                           "tensor::TensorDialect"];
}

def LowerMpiPass : Pass<"qnt-lower-mpi", "ModuleOp"> {
  let summary = "Turns `mpi` ops on planned buffers into calls of the library";
  let dependentDialects = ["LLVM::LLVMDialect"];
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

def PlanBuffersPass : Pass<"qnt-plan-buffers", "ModuleOp"> {
  let summary = "Puts results in the caller's buffers, the rest in a workspace";
  let description = [{
    Moves all checks of extents to the start of each function, so that a call
    that fails touches no memory. Buffers whose lives don't overlap share
    workspace. Adds `f_workspace`, and `f_extents` if an output is dynamic.
  }];
  let options = [Option<"onDevice", "on-device", "bool", "false",
                        "Buffers are in CUDA device memory">];
  let dependentDialects = ["LLVM::LLVMDialect"];
}

def OutlineCpuKernelsPass : Pass<"qnt-outline-cpu-kernels", "ModuleOp"> {
  let summary = "Moves each `scf.parallel` into a task of the thread pool";
  let description = [{ Identical kernels become one function. }];
  let dependentDialects = ["LLVM::LLVMDialect"];
}

def OutlineGpuKernelsPass : Pass<"qnt-outline-gpu-kernels", "ModuleOp"> {
  let summary = "Moves each `gpu.launch` into one `gpu.module`";
  let description = [{ Identical kernels become one function. }];
  let options = [Option<"chip", "chip", "std::string", "\"sm_90\"", "The GPU">];
  let dependentDialects = ["NVVM::NVVMDialect"];
}

def LowerLaunchesPass : Pass<"qnt-lower-launches", "ModuleOp"> {
  let summary = "Embeds PTX and constants, and launches through the runtime";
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

def LowerHostPass : Pass<"qnt-lower-host", "ModuleOp"> {
  let summary = "Turns `qnt.host` ops into calls that return a status";
  let description = [{ Runs after `convert-scf-to-cf`. }];
  let dependentDialects =
      ["arith::ArithDialect", "cf::ControlFlowDialect", "LLVM::LLVMDialect"];
}

def AttachCpuPass : Pass<"qnt-attach-cpu", "ModuleOp"> {
  let summary = "Records the CPU in each `llvm.func`, and the triple";
  let description = [{
    Each function with the calling convention first checks that the CPU has the
    features that its code may use. A function of over 256 arguments only passes
    them on, and is marked so that LLVM doesn't optimize it.
  }];
  let options = cpuOptions;
}

#endif // QNT_CODEGEN_PASSES_TD
