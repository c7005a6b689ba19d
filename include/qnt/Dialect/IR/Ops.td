//===- Ops.td - The public operations ----------------------*- tablegen -*-===//

#ifndef QNT_DIALECT_IR_OPS_TD
#define QNT_DIALECT_IR_OPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "qnt/Dialect/IR/DecoderOps.td"

def Qnt_CalibrateOp : Qnt_PublicOp<"calibrate", !strconcat([{
    $source oilist(`global` `(` $global `)`
                   | `scheme` `(` qualified($scheme) `)` |
  }], Qnt_Recipe.scaleSyntax, ")")> {
  let summary = "Finds the scales of a float tensor";
  let description = [{
    Returns the storage tensors after the codes: the scales, any zeros and any
    global scale. With `global(%g)`, the global scale is fixed and only the
    blocks are calibrated. Passing the results to `qnt.quantize` gives the same
    bits as `qnt.quantize` alone.

    ```mlir
    %s = qnt.calibrate %w scheme(#qnt.scheme<bitnet>)
        : (tensor<8x64xf32>) -> tensor<f32>
    ```
  }];
  // The scheme is optional only so that it can come in any order.
  let arguments = !con((ins AnyRankedTensor:$source,
                            Optional<AnyRankedTensor>:$global,
                            OptionalAttr<Qnt_SchemeAttr>:$scheme),
                       Qnt_Recipe.scaleOptions);
  let results = (outs Variadic<AnyRankedTensor>:$parameters);
  let extraClassDeclaration = [{
    Recipe getRecipe() {
      return {getCalibration().value_or(getDefaultCalibration(getOperation())),
              Rounding::NearestEven, getScaleRounding()};
    }
  }];
}

def Qnt_QuantizeOp : Qnt_PublicOp<"quantize", !strconcat([{
    $source oilist(`scales` `(` $scales `)` | `zeros` `(` $zeros `)`
                   | `global` `(` $global `)`
                   | `importance` `(` $importance `)` |
  }], Qnt_Recipe.syntax, ")"), [AttrSizedOperandSegments]> {
  let summary = "Turns floats into codes and scales";
  let description = [{
    Without `scales`, the op calibrates. Given scales have their stored type, or
    are `f32` and get rounded into it; block scales are already divided by the
    global. `global(%g)` alone fixes the global scale and calibrates the blocks.
    With `calibration = search`, `importance(%h)` weighs each element's error.
    It is `f32`, and its static extents of 1 broadcast.

    ```mlir
    %q = qnt.quantize %w
        : (tensor<8x64xf32>) -> !qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>
    ```
  }];
  let arguments = !con((ins AnyRankedTensor:$source,
                            Optional<AnyRankedTensor>:$scales,
                            Optional<AnyRankedTensor>:$zeros,
                            Optional<AnyRankedTensor>:$global,
                            Optional<RankedTensorOf<[F32]>>:$importance),
                       Qnt_Recipe.options);
  let results = (outs Qnt_Tensor:$result);
  let builders = [OpBuilder<(ins "Type":$type, "Value":$source), [{
    build($_builder, $_state, type, source, Value(), Value(), Value(), Value(),
          CalibrationAttr(), ScaleRoundingAttr(), RoundingAttr());
  }]>];
  let extraClassDeclaration = Qnt_Recipe.accessors;
}

def Qnt_DequantizeOp : Qnt_PublicOp<"dequantize", "$source"> {
  let summary = "Turns codes and scales into floats";
  let description = [{
    Computes in `f32`, and narrows once to the result's `f32`, `f16` or `bf16`.

    ```mlir
    %f = qnt.dequantize %q
        : (!qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>) -> tensor<8x64xf16>
    ```
  }];
  let arguments = (ins Qnt_Tensor:$source);
  let results = (outs AnyRankedTensor:$result);
}

class Qnt_ChangeStoreOp<string mnemonic> : Qnt_PublicOp<mnemonic, "$source"> {
  let arguments = (ins Qnt_Tensor:$source);
  let results = (outs Qnt_Tensor:$result);
  let hasFolder = 1;
}

def Qnt_PackOp : Qnt_ChangeStoreOp<"pack"> {
  let summary = "Moves codes from any store into a packed one";
  let description = [{
    Only the store changes: every value and scale stays as it is.

    ```mlir
    %p = qnt.pack %q : (!qnt.tensor<8x64xf32, #widened>)
        -> !qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>
    ```
  }];
  let hasCanonicalizer = 1;
}

def Qnt_UnpackOp : Qnt_ChangeStoreOp<"unpack"> {
  let summary = "Moves codes from any store into `native` or `widened`";
  let description = [{
    Only the store changes: every value and scale stays as it is.

    ```mlir
    %u = qnt.unpack %q : (!qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>)
        -> !qnt.tensor<8x64xf32, #widened>
    ```
  }];
}

def Qnt_AssembleOp : Qnt_PublicOp<"assemble", [{
    $codes `scales` `(` $scales `)`
    oilist(`zeros` `(` $zeros `)` | `global` `(` $global `)`
           | `sizes` `(` $sizes `)`)
  }], [AttrSizedOperandSegments]> {
  let summary = "Makes a quantized tensor from its storage";
  let description = [{
    Copies nothing. `sizes` gives the result's dynamic extents. Padding is
    ignored, and a code that the value type doesn't use has an unspecified value.

    ```mlir
    %q = qnt.assemble %codes scales(%s) sizes(%k)
        : (tensor<8x?xi32>, tensor<f32>, index)
        -> !qnt.tensor<8x?xf32, #qnt.scheme<bitnet>>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$codes, AnyRankedTensor:$scales,
                       Optional<AnyRankedTensor>:$zeros,
                       Optional<AnyRankedTensor>:$global,
                       Variadic<Index>:$sizes);
  let results = (outs Qnt_Tensor:$result);
  let builders = [OpBuilder<(ins "QuantizedTensorType":$type,
                                 "ValueRange":$storage, "ValueRange":$sizes)>];
  let extraClassDeclaration = [{
    OperandRange getStorage() {
      return getOperands().drop_back(getSizes().size());
    }
  }];
}

def Qnt_DisassembleOp : Qnt_PublicOp<"disassemble", "$source",
    [InferTypeOpAdaptorWithIsCompatible]> {
  let summary = "Gives the storage of a quantized tensor";
  let description = [{
    Returns the codes, the scales, any zeros and any global scale. Copies
    nothing.

    ```mlir
    %c, %s = qnt.disassemble %q : (!qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>)
        -> (tensor<8x4xi32>, tensor<f32>)
    ```
  }];
  let arguments = (ins Qnt_Tensor:$source);
  let results = (outs Variadic<AnyRankedTensor>:$storage);
  let hasFolder = 1;
}

def Qnt_ConstantOp : Qnt_PublicOp<"constant", [{
    `codes` `(` $codes `)` `scales` `(` $scales `)`
    oilist(`zeros` `(` $zeros `)` | `global` `(` $global `)`)
  }], [AlwaysSpeculatable]> {
  let summary = "A quantized tensor that is known at compile time";
  let description = [{
    Holds `dense` or `dense_resource` storage. A code that the value type
    doesn't use is refused.

    ```mlir
    %q = qnt.constant codes(dense<[[13], [7]]> : tensor<2x1xi32>)
        scales(dense<0.5> : tensor<f32>)
        : () -> !qnt.tensor<2x2xf32, #qnt.scheme<bitnet>>
    ```
  }];
  let arguments = (ins ElementsAttr:$codes, ElementsAttr:$scales,
                       OptionalAttr<ElementsAttr>:$zeros,
                       OptionalAttr<ElementsAttr>:$global);
  let results = (outs Qnt_Tensor:$result);
  let builders = [OpBuilder<(ins "QuantizedTensorType":$type,
                                 "ArrayRef<ElementsAttr>":$storage)>];
  let extraClassDeclaration = [{
    SmallVector<ElementsAttr> getStorage();
  }];
}

def Qnt_DimOp : Qnt_PublicOp<"dim", "$source `axis` `=` $axis",
                             [AlwaysSpeculatable]> {
  let summary = "Gives a logical extent";
  let description = [{
    ```mlir
    %k = qnt.dim %q axis = 1
        : (!qnt.tensor<8x?xf32, #qnt.scheme<bitnet>>) -> index
    ```
  }];
  let arguments = (ins Qnt_Tensor:$source, I64Attr:$axis);
  let results = (outs Index:$result);
  let hasFolder = 1;
}

def Qnt_FillOp : Qnt_OpWithSyntax<"fill", !strconcat([{
    $value (`into` $target^)? oilist(`sizes` `(` $sizes `)` |
  }], Qnt_Recipe.syntax, ")"), [AttrSizedOperandSegments]> {
  let summary = "Gives every element one value";
  let description = [{
    Makes a plain or a quantized tensor, whose dynamic extents are `sizes`, or
    writes into a strided memref. Any float fills floats, and is rounded as by
    `qnt.cast`. An integer of the elements' width fills integers. A quantized
    result is that of `qnt.quantize` on the filled float tensor.

    ```mlir
    %t = qnt.fill %v sizes(%n) : (f32, index) -> tensor<?xf8E4M3FN>
    qnt.fill %v into %m : (f32, memref<4xf8E4M3FN, strided<[2]>>) -> ()
    ```
  }];
  let arguments = !con((ins AnyTypeOf<[AnyFloat, AnyInteger, Index]>:$value,
                            Arg<Optional<AnyMemRef>, "", [MemWrite]>:$target,
                            Variadic<Index>:$sizes), Qnt_Recipe.options);
  let results = (outs Optional<Qnt_AnyTensor>:$result);
  let extraClassDeclaration = Qnt_Recipe.accessors;
}

def Qnt_CastOp : Qnt_PublicOp<"cast", "$source"> {
  let summary = "Converts between float types";
  let description = [{
    Rounds once, to nearest even. Floats of 8 bits or fewer saturate, wider ones
    overflow to infinity, and `f8E8M0FNU` rounds up.

    ```mlir
    %t = qnt.cast %f : (tensor<4xf32>) -> tensor<4xf4E2M1FN>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$source);
  let results = (outs AnyRankedTensor:$result);
}

def Qnt_MatmulOpInterface : OpInterface<"MatmulOpInterface"> {
  let cppNamespace = "::mlir::qnt";
  let description = [{ `qnt.matmul`, `ternary_matmul` or `routed_matmul`. }];
  let methods = [
    InterfaceMethod<"", "::mlir::Value", "getLhs">,
    InterfaceMethod<"", "::mlir::Value", "getRhs">,
    InterfaceMethod<"", "::mlir::OpOperand &", "getRhsMutable">,
    InterfaceMethod<"", "::mlir::Value", "getResult">,
    InterfaceMethod<"", "bool", "getTransposeRhs">,
    InterfaceMethod<"", "void", "setTransposeRhs", (ins "bool":$transposes)>,
    InterfaceMethod<"Null unless it is routed.", "::mlir::Value", "getExperts",
                    (ins), "", "return {};">,
    InterfaceMethod<"", "::mlir::qnt::Recipe", "getRecipe">];
}

class Qnt_AnyMatmulOp<string mnemonic> : Qnt_PublicOp<mnemonic, !strconcat([{
    $lhs `,` $rhs oilist(`transpose_rhs` $transpose_rhs |
  }], Qnt_Recipe.syntax, ")"), [Qnt_MatmulOpInterface]> {
  let arguments = !con((ins Qnt_AnyTensor:$lhs, Qnt_AnyTensor:$rhs,
                            UnitAttr:$transpose_rhs), Qnt_Recipe.options);
  let results = (outs Qnt_AnyTensor:$result);
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = Qnt_Recipe.accessors;
}

def Qnt_MatmulOp : Qnt_AnyMatmulOp<"matmul"> {
  let summary = "Multiplies matrices of any format";
  let description = [{
    Computes `[..., M, K] x [..., K, N]`, or `x [..., N, K]` with
    `transpose_rhs`. Batch axes broadcast, and either side may be quantized. A
    quantized result is quantized afresh from `f32`, with the options of
    `qnt.quantize`.

    ```mlir
    %y = qnt.matmul %x, %w transpose_rhs
        : (tensor<2x64xf32>, !qnt.tensor<8x64xf32, #qnt.scheme<nvfp4>>)
        -> tensor<2x8xf32>
    ```
  }];
}

def Qnt_TernaryMatmulOp : Qnt_AnyMatmulOp<"ternary_matmul"> {
  let summary = "Multiplies by weights of -1, 0 and +1";
  let description = [{
    `qnt.matmul` with a right side of symmetric `q2s`, at any level and in any
    store. On the CPU, a zero weight hides an activation that isn't finite.

    ```mlir
    %y = qnt.ternary_matmul %x, %w transpose_rhs
        : (tensor<2x64xf32>, !qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>)
        -> tensor<2x8xf32>
    ```
  }];
}

def Qnt_RoutedMatmulOp : Qnt_PublicOp<"routed_matmul", !strconcat([{
    $lhs `,` $rhs `,` $experts
    oilist(`transpose_rhs` $transpose_rhs | `lenient` $lenient |
  }], Qnt_Recipe.syntax, ")"), [Qnt_MatmulOpInterface]> {
  let summary = "Multiplies each row by the experts that were chosen for it";
  let description = [{
    The right side is `[E, K, N]`, or `[E, N, K]` with `transpose_rhs`, and
    `experts` is `[M, T]`. `y[m, t]` is `x[m]` times `w[experts[m, t]]`, or
    `x[m, t]` times it if `x` has rank 3. Formats and rounding are those of
    `qnt.matmul`. No expert is copied, and one that nobody chose isn't read.

    An index out of range is an error. With `lenient` it gives zeros, as for an
    expert that another rank holds.

    ```mlir
    %y = qnt.routed_matmul %x, %w, %experts transpose_rhs
        : (tensor<5x64xf32>, !qnt.tensor<4x8x64xf32, #qnt.scheme<mxfp4>>,
           tensor<5x2xi32>) -> tensor<5x2x8xf32>
    ```
  }];
  let arguments = !con((ins Qnt_AnyTensor:$lhs, Qnt_AnyTensor:$rhs,
                            Qnt_Indices:$experts, UnitAttr:$transpose_rhs,
                            UnitAttr:$lenient), Qnt_Recipe.options);
  let results = (outs Qnt_AnyTensor:$result);
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = Qnt_Recipe.accessors;
}

#endif // QNT_DIALECT_IR_OPS_TD
