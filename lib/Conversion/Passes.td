//===- Passes.td - From one dialect to another -------------*- tablegen -*-===//

#ifndef QNT_LIB_CONVERSION_PASSES_TD
#define QNT_LIB_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ImportTMTensorPass : Pass<"qnt-import-tm-tensor"> {
  let summary = "Turns torch-mlir's `tm_tensor` ops into ours and upstream's";
  let description = [{
    Attention becomes `qnt.attention`. A scan takes log N steps, and a sort or a
    top-k log² N. A scatter that overwrites unique places works in place, and any
    other takes its updates one by one.
  }];
  let dependentDialects = ["QntDialect", "linalg::LinalgDialect",
                           "scf::SCFDialect", "tensor::TensorDialect"];
}

def ImportUpstreamQuantPass : Pass<"qnt-import-upstream-quant", "ModuleOp"> {
  let summary = "Converts upstream's uniform quantized types and their casts";
  let description = [{
    Tensors of `!quant.uniform`, per tensor, per axis or sub-channel, become
    `!qnt.tensor` in functions, calls and `scf` ops, and scalars become those of
    rank 0. Their scales become constants, rounded to `f32`. `qcast` then rounds
    to nearest even and saturates, also at the ends of a narrowed range. A type that no scheme expresses, or that another op uses, stays
    as it is, with a remark.
  }];
  let dependentDialects = ["QntDialect", "tensor::TensorDialect"];
}

def ExpandMinifloatsPass : Pass<"qnt-expand-minifloats"> {
  let summary = "Expands `arith` conversions of FP8, FP6, FP4 and E8M0";
  let description = [{
    Rewrites `extf`, `truncf`, `scaling_extf` and `scaling_truncf`, on scalars
    and vectors, into integer and `f32` ops between two bitcasts. It needs no
    `qnt` op, and handles every rounding mode. It also expands a `truncf` to
    `f32`, `f16` or `bf16` that names one.

    The results are APFloat's, and so differ from those of `qnt.cast`: overflow
    gives infinity or NaN where the type has one, an infinity or a NaN becomes
    zero in FP6 and FP4, and E8M0 rounds to nearest. A negative number, which
    APFloat leaves undefined in E8M0, converts as its magnitude does.
  }];
  let dependentDialects = ["arith::ArithDialect"];
}

def SplitTypesPass : Pass<"qnt-split-types", "ModuleOp"> {
  let summary = "Passes quantized tensors as their storage";
  let description = [{
    In signatures, calls, `scf` ops and `arith.select`, each `!qnt.tensor`
    becomes its storage tensors and then its dynamic extents.
  }];
  let dependentDialects = ["QntDialect"];
}

def ToStoragePass : Pass<"qnt-to-storage"> {
  let summary = "Splits quantized tensors into their storage tensors";
  let description = [{
    Turns each op into destination-passing `qnt.storage` ops on plain tensors,
    with a check for each pair of dynamic extents that must agree. A `quantize`
    that only feeds a tuned matmul's left side is fused into it, and so is an
    elementwise `linalg.generic` that is the only user of any matmul. `assemble`
    and `disassemble` stay only where a quantized tensor meets a foreign op.

    With `all-elementwise`, kernels also read through slices and compute the ops
    that feed them, insertions work in place, and reshapes become views.
    Without it, `qnt.update` becomes `tensor.insert_slice`.
  }];
  let options = [
    Option<"fuseActivations", "fuse-activations", "bool", "true",
           "Let matmul kernels quantize their left side">,
    Option<"allElementwise", "all-elementwise", "bool", "false",
           "Also lower each `linalg.generic` that is no epilogue">,
    Option<"fuseEpilogues", "fuse-epilogues", "bool", "true",
           "Let matmul kernels compute the elementwise op that follows">];
  let dependentDialects = ["QntDialect", "bufferization::BufferizationDialect",
                           "scf::SCFDialect", "tensor::TensorDialect"];
}

def StorageToLinalgPass : Pass<"qnt-storage-to-linalg"> {
  let summary = "Turns storage ops on tensors into `linalg.generic`";
  let description = [{
    The ops must have nothing fused into them, and no kernel layout. Their
    bodies use the same arithmetic as generated kernels, and give the same bits.
  }];
  let options = [Option<"keepHostOps", "keep-host-ops", "bool", "false",
      "Keep checks and fills of memrefs, in place of `cf.assert` and `linalg.fill`">,
    Option<"keepKernels", "keep-kernels", "bool", "false",
      "Keep the ops on tensors, and lower only checks and fills of memrefs">];
  let dependentDialects = ["cf::ControlFlowDialect", "linalg::LinalgDialect",
                           "math::MathDialect", "memref::MemRefDialect",
                           "tensor::TensorDialect"];
}

def LowerLaunchesPass : Pass<"qnt-lower-launches", "ModuleOp"> {
  let summary = "Embeds PTX and constants, and launches through the runtime";
  let dependentDialects = ["LLVM::LLVMDialect"];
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
  let dependentDialects = ["QntDialect"];
}

#endif // QNT_LIB_CONVERSION_PASSES_TD
