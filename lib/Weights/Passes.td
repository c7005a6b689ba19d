//===- Passes.td - Weights outside the IR -------------------*- tablegen -*-===//

#ifndef QNT_LIB_WEIGHTS_PASSES_TD
#define QNT_LIB_WEIGHTS_PASSES_TD

include "mlir/Pass/PassBase.td"

def BindWeightsPass : Pass<"qnt-bind-weights", "ModuleOp"> {
  let summary = "Gives named weights the types that a checkpoint has for them";
  let description = [{
    Each `{qnt.weight = "NAME"}` argument takes the type of that tensor,
    quantized or not, and its users see the same floats. No data enters the IR.
    One error lists every name that is missing or has another shape.
  }];
  let options = [Option<"file", "file", "std::string", "",
                        "Any checkpoint that `quant-translate` reads">];
  let dependentDialects = ["QntDialect", "tensor::TensorDialect"];
}

#endif // QNT_LIB_WEIGHTS_PASSES_TD
