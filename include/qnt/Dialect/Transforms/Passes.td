//===- Passes.td - Rewrites of the graph -------------------*- tablegen -*-===//

#ifndef QNT_DIALECT_TRANSFORMS_PASSES_TD
#define QNT_DIALECT_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar raisedDialects = ["QntDialect", "linalg::LinalgDialect",
                         "tensor::TensorDialect"];

def RaisePass : Pass<"qnt-raise"> {
  let summary = "Turns upstream's layout ops and float matmuls into `qnt` ops";
  let description = [{
    Lets the pipelines compile them even where no tensor is quantized.
    [Rewrites](rewrites.md) lists the ops.
  }];
  let options = [Option<"linalgOps", "linalg-ops", "bool", "true",
                        "Raise `linalg` ops, and not only `tensor` ops">];
  let dependentDialects = raisedDialects;
}

def RaiseQuantizedPass : Pass<"qnt-raise-quantized"> {
  let summary = "Finds products of codes that are spelled out in `linalg`";
  let description = [{
    A contraction or a convolution becomes `qnt.matmul` if its right side is made
    of small integers, with any zero points, scales and offsets. Nothing is
    quantized again: `qnt.assemble` takes the program's own codes.
    [Hosts](hosts.md#a-graph-that-is-quantized-already) lists the forms.
  }];
  let options = [Option<"report", "report", "bool", "true",
                        "Emit a remark for each product of codes that is left">];
  let dependentDialects = raisedDialects;
}

def RewritePass : Pass<"qnt-rewrite"> {
  let summary = "Keeps tensors quantized for as long as it can";
  let description = [{
    Sinks `dequantize` below layout ops and into matmuls, applies the canonical
    forms, and merges equal ops, so that matmuls quantize a shared input once.
    It raises an upstream op only if a `dequantize` feeds it. See
    [Rewrites](rewrites.md).
  }];
  let dependentDialects = raisedDialects;
}

def GeneralizePass : Pass<"qnt-generalize"> {
  let summary = "Respells upstream's tensor ops as `linalg.generic`";
  let description = [{
    Covers `tensor.pad`, `insert`, `insert_slice`, `generate`, `splat` and
    `from_elements`, and decomposes `linalg.softmax` and `math.fpowi`, in at
    least `f32`. It moves scalars that come from a tensor into the ops that use
    them, and work on weights out of loops.
  }];
  let options = [Option<"keepInserts", "keep-inserts", "bool", "false",
      "Leave insertions as `tensor.insert_slice`, which can work in place">];
  let dependentDialects =
      raisedDialects # ["cf::ControlFlowDialect", "math::MathDialect"];
}

def ResolveDimsPass : Pass<"qnt-resolve-dims"> {
  let summary = "Makes each `tensor.dim` of a result ask the op's operands";
  let description = [{
    It finds each extent once. `--resolve-shaped-type-result-dims` follows each
    back through a whole chain of ops, which takes quadratic time.
  }];
  let dependentDialects = raisedDialects # ["affine::AffineDialect"];
}

def RaiseAttentionPass : Pass<"qnt-raise-attention"> {
  let summary = "Finds attention, and writes into caches, among generics";
  let description = [{
    Two matmuls around a softmax become `qnt.attention`, and a choice between a
    new row and a cache becomes `qnt.update`. [Decoders](decoders.md#recognition)
    lists the forms. The pass expects raised matmuls and layout ops, with
    `linalg.generic` between them, as `--qnt-recognize` arranges.
  }];
  let options = [Option<"report", "report", "bool", "false",
                        "Emit a remark for each match and each near miss">];
  let dependentDialects = raisedDialects;
}

def MergeMatmulsPass : Pass<"qnt-merge-matmuls", "ModuleOp"> {
  let summary = "Makes one matmul of those that share their left side";
  let description = [{
    Their weights must be quantized alike, stay the same from call to call, and
    have no other use. They are joined at compile time or at load. Where one
    elementwise op takes two products, their columns alternate, so that it can
    be the epilogue of both.
  }];
  let dependentDialects = raisedDialects;
}

def RaiseReshapesPass : Pass<"qnt-raise-reshapes"> {
  let summary = "Turns `tensor.reshape` into `qnt.reshape`";
  let description = [{
    The new op checks its number of elements at run time. The pipelines run this
    first, because upstream's folds drop a reshape that may be wrong.
  }];
  let dependentDialects = raisedDialects # ["cf::ControlFlowDialect"];
}

def WidenReductionsPass : Pass<"qnt-widen-reductions"> {
  let summary = "Accumulates reductions of `f16` and `bf16` in `f32`";
  let description = [{
    In each `linalg` op with a reduction, the ops that depend on a 16-bit
    accumulator compute in `f32`, as does a product that is added to one. The
    result is rounded once. It leaves a reduction that never rounds, such as a
    maximum, and one that bitcasts its accumulator or names a rounding mode.
  }];
  let dependentDialects = raisedDialects;
}

def CanonicalizePass : Pass<"qnt-canonicalize"> {
  let summary = "`--canonicalize`, less the patterns that change values";
  let description = [{
    Upstream merges an integer's conversion with a `truncf` after it, which
    skips a rounding. It also cancels casts of an `index` to a narrow integer
    and back, which skips the wrapping. This pass does neither.
  }];
  let dependentDialects = ["arith::ArithDialect"];
}

def FuseElementwisePass : Pass<"qnt-fuse-elementwise"> {
  let summary = "Fuses each `linalg.generic` into its only user";
  let description = [{
    Unlike `--linalg-fuse-elementwise-ops`, it leaves an op with an assertion
    whole, so that every element is checked, and only once. Nor does it make an
    op whose results no one kernel can write, or one that is slow to compile.
  }];
  let dependentDialects = raisedDialects # ["affine::AffineDialect"];
}

class RecipeOption<string name, string flag>
    : Option<name, flag, "std::string", "", "By default the scheme's own">;
defvar recipeOptions = [RecipeOption<"calibration", "calibration">,
                        RecipeOption<"rounding", "rounding">,
                        RecipeOption<"scaleRounding", "scale-rounding">];

defvar allowLossOption = Option<"allowLoss", "allow-loss", "bool", "false",
    "Only warn where quantizing ruins a tensor">;

def QuantizeWeightsPass : Pass<"qnt-quantize-weights"> {
  let summary = "Quantizes the weights of matmuls, convolutions and lookups";
  let description = [{
    Weights are constants or `{qnt.weight}` arguments, on either side of any
    `linalg` contraction or of `qnt.matmul`, and may be rearranged or widened on
    the way. They are seen as N rows of K, so a scheme's blocks lie along K. So
    are the filters of convolutions, and embedding tables whose rows are looked
    up. A table that a matmul uses too is quantized once.
    Constants are quantized at once, and arguments at load. Weights that would
    grow are left. A remark tells what became of each, with a constant's error.

    [Ruining a tensor](numerics.md#ruined-weights) is an error. So are a `skip`
    that matches no weight and a run that quantizes none, unless the pass sees
    only one of a module's several functions.

    ```sh
    quant-opt model.mlir --qnt-quantize-weights="scheme=nvfp4 skip=lm_head"
    quant-opt model.mlir --qnt-quantize-weights="scheme=int4 rules=lm_head=int8,down_proj=q6_k"
    quant-opt model.mlir --qnt-quantize-weights="scheme={value=q8s, level=tensor, scale=f32, store=native}"
    ```
  }];
  let options = [
    Option<"scheme", "scheme", "std::string", "\"int8\"",
           "A preset, a mix such as `q4_k_m`, or a scheme's fields">,
    ListOption<"rules", "rules", "std::string",
               "`PATTERN=SCHEME`, for the weights whose names match. The first "
               "counts">,
    Option<"minSize", "min-size", "int64_t", "0",
           "Leave weights of fewer elements">,
    Option<"skip", "skip", "std::string", "",
           "Leave weights whose name matches this regular expression. That is "
           "the name in `qnt.weight`, of a resource, or of a location">,
    Option<"report", "report", "bool", "true", "Emit the remarks">,
    allowLossOption
  ] # recipeOptions;
  let dependentDialects = raisedDialects;
}

def QuantizeActivationsPass : Pass<"qnt-quantize-activations"> {
  let summary = "Quantizes the left side of matmuls by quantized weights";
  let description = [{
    This changes results by more than rounding, so no pipeline does it unasked.
    Without `scheme` it picks `q8s`, with a scale for each row, or for each block
    of K if the weights have blocks, or for each super-block. It then leaves
    matmuls whose weights aren't small integers, which it wouldn't speed up.
  }];
  let options = [Option<"scheme", "scheme", "std::string", "",
                        "A preset, or a scheme's fields">] # recipeOptions;
  let dependentDialects = ["QntDialect"];
}

def FoldConstantsPass : Pass<"qnt-fold-constants"> {
  let summary = "Quantizes, packs and repacks constants at compile time";
  let description = [{
    Replaces `calibrate`, `quantize`, `pack`, `assemble`, `cast`, `repack` and
    layout ops of constants by constants, computed by the reference
    implementation. It leaves `dequantize` and `unpack`, and any other op whose
    result is over 64 KiB and larger than its operands. Our own tools also compute
    any upstream ops that make an operand of `assemble` from constants. [Ruining a
    tensor](numerics.md#ruined-weights) is an error.
  }];
  let options = [allowLossOption];
  let dependentDialects = ["arith::ArithDialect"];
}

def CheckLossPass : Pass<"qnt-check-loss"> {
  let summary = "Asserts that quantizing at load doesn't ruin the weights";
  let description = [{
    Follows each `qnt.quantize {qnt.check_loss = "NAME"}` with assertions on its
    scales. `qnt-quantize-weights` marks the ops whose weights it can't see.
  }];
  let options = [Option<"allowLoss", "allow-loss", "bool", "false",
                        "Only remove the marks">];
  let dependentDialects = raisedDialects # ["cf::ControlFlowDialect",
                                            "math::MathDialect"];
}

def HoistWeightsPass : Pass<"qnt-hoist-weights", "ModuleOp"> {
  let summary = "Splits off what depends only on `{qnt.weight}` arguments";
  let description = [{
    For each public function `f` with such arguments, adds `f_prepack`, which
    does all the work that depends on nothing else, and `f_prepacked`, which
    does the rest. Each value between them gets a fingerprint of the weights'
    names and of the ops that made it, so that functions can share one copy.
  }];
  let options = [
    Option<"keepOriginal", "keep-original", "bool", "true",
           "Keep `f` itself, which repacks on every call">];
}

#endif // QNT_DIALECT_TRANSFORMS_PASSES_TD
