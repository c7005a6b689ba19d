//===- Passes.td - From quantized tensors to buffers -------*- tablegen -*-===//

#ifndef QNT_CONVERSION_PASSES_TD
#define QNT_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def CheckProgramPass : Pass<"qnt-check-program", "ModuleOp"> {
  let summary = "Refuses what the pipelines can't compile";
  let description = [{
    Runs after inlining, and gives a located error for each op or signature
    that later passes have no lowering for.
  }];
}

class MemoryOption
    : Option<"onDevice", "on-device", "bool", "false",
             "Buffers are in CUDA device memory">;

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
    that only feeds a ternary matmul's left side is fused into it, and so is an
    elementwise `linalg.generic` that is the only user of any matmul. `assemble`
    and `disassemble` stay only where a quantized tensor meets a foreign op.
  }];
  let options = [
    Option<"fuseActivations", "fuse-activations", "bool", "true",
           "Let matmul kernels quantize their left side">,
    Option<"allElementwise", "all-elementwise", "bool", "false",
           "Also lower elementwise ops that are no epilogue">];
  let dependentDialects = ["bufferization::BufferizationDialect",
                           "tensor::TensorDialect"];
}

#endif // QNT_CONVERSION_PASSES_TD
