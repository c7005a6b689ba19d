//===- Passes.td - Planning kernels ------------------------*- tablegen -*-===//

#ifndef QNT_LIB_KERNEL_PASSES_TD
#define QNT_LIB_KERNEL_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar targetOptions = [
  Option<"cpu", "cpu", "std::string", "", "An LLVM CPU name, or `native`">,
  Option<"triple", "triple", "std::string", "", "The CPU's triple">,
  Option<"chip", "chip", "std::string", "",
         "The GPU that runs the kernels, in place of the CPU">];

def SetTargetPass : Pass<"qnt-set-target", "ModuleOp"> {
  let summary = "Records the machine to compile for, as the module's `qnt.target`";
  let description = [{
    Later passes read it. Options that aren't given keep what the module has, and
    a module without a target is for the host's CPU.
  }];
  let options = targetOptions;
  let dependentDialects = ["QntDialect"];
}

def SelectKernelsPass : Pass<"qnt-select-kernels"> {
  let summary = "Plans each matmul's kernels and the layout of its weights";
  let description = [{
    Records the choice as a `qnt.plan` attribute, and checks one that is there
    already. Weights that depend only on constants and `{qnt.weight}` arguments
    get a `qnt.repack` into the kernels' layout. The options override the
    module's target.
  }];
  let options = targetOptions;
  let dependentDialects = ["QntDialect"];
}

def ExplainPass : Pass<"qnt-explain"> {
  let summary = "Says which kernel each op gets, and why";
  let description = [{
    Emits a remark for each op that runs a kernel, with a note for each reason
    that it misses a faster path. It reports the choice of
    `qnt-select-kernels` if that has run, and otherwise the choice that it would
    make. It changes nothing, so run `qnt-rewrite` first to see the ops that the
    pipelines compile.
  }];
  let options = targetOptions;
  let dependentDialects = ["QntDialect"];
}

#endif // QNT_LIB_KERNEL_PASSES_TD
