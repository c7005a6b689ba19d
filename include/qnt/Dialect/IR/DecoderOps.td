//===- DecoderOps.td - Caches and attention ----------------*- tablegen -*-===//

#ifndef QNT_DIALECT_IR_DECODEROPS_TD
#define QNT_DIALECT_IR_DECODEROPS_TD

include "qnt/Dialect/IR/LayoutOps.td"

def Qnt_UpdateOp : Qnt_PublicOp<"update", !strconcat([{
    $target `,` $rows `at` `(` $starts `)` `axis` `=` $axis
    oilist(`lenient` $lenient |
  }], Qnt_Recipe.syntax, ")")> {
  let summary = "Writes rows into a tensor";
  let description = [{
    Gives `target` with `rows` along `axis`, from `starts[b]` on for entry `b`
    of axis 0. Starts of rank 0 serve all entries. Rows that don't fit are an
    error, or with `lenient` leave their entry as it is. It works
    [in place](decoders.md#state-in-place) unless the old value is still needed.

    Rows are quantized on their way into a `!qnt.tensor`, with the options of
    `qnt.quantize`. A scale of the whole tensor is kept, and used as given.

    ```mlir
    %new = qnt.update %cache, %rows at(%starts) axis = 2
        : (!qnt.tensor<2x4x512x64xf32, #qnt.scheme<int8>>,
           tensor<2x4x?x64xf32>, tensor<2xi32>)
        -> !qnt.tensor<2x4x512x64xf32, #qnt.scheme<int8>>
    ```
  }];
  let arguments = !con((ins Qnt_AnyTensor:$target, AnyRankedTensor:$rows,
                            Qnt_Indices:$starts, I64Attr:$axis,
                            UnitAttr:$lenient), Qnt_Recipe.options);
  let results = (outs Qnt_AnyTensor:$result);
  let builders = [OpBuilder<(ins "Value":$target, "Value":$rows,
                                 "Value":$starts, "int64_t":$axis), [{
    build($_builder, $_state, target.getType(), target, rows, starts,
          $_builder.getI64IntegerAttr(axis), UnitAttr(), CalibrationAttr(),
          ScaleRoundingAttr(), RoundingAttr());
  }]>];
  let extraClassDeclaration = Qnt_Recipe.accessors;
}

def Qnt_AttentionOp : Qnt_PublicOp<"attention", [{
    $queries `,` $keys `,` $values
    oilist(`lengths` `(` $lengths `)` | `mask` `(` $mask `)`
           | `sinks` `(` $sinks `)` | `causal` `=` $causal
           | `window` `=` $window | `scale` `=` $scale
           | `softcap` `=` $softcap | `unseen` `=` custom<Option>($unseen)
           | `lenient` $lenient)
  }], [AttrSizedOperandSegments]> {
  let summary = "Weighs values by the softmax of queries times keys";
  let description = [{
    Queries are `[B, H, T, D]`, keys `[B, G, S, D]`, values `[B, G, S, E]`, and
    the result `[B, H, T, E]`. G divides H, and head `h` reads group
    `h / (H / G)`. Keys and values are floats, or quantized by any scheme.
    [Decoders](decoders.md#attention) has the options.

    ```mlir
    %o = qnt.attention %q, %k, %v lengths(%n) causal = true
        : (tensor<2x16x?x64xf32>, tensor<2x4x512x64xf16>,
           tensor<2x4x512x64xf16>, tensor<2xi32>) -> tensor<2x16x?x64xf32>
    ```
  }];
  let arguments = !con((ins AnyRankedTensor:$queries, Qnt_AnyTensor:$keys,
                            Qnt_AnyTensor:$values,
                            Optional<Qnt_Indices>:$lengths,
                            Optional<AnyRankedTensor>:$mask,
                            Optional<AnyRankedTensor>:$sinks),
                       Qnt_Attention.options, (ins UnitAttr:$lenient));
  let results = (outs AnyRankedTensor:$result);
  let builders = [OpBuilder<(ins "Type":$type, "Value":$queries, "Value":$keys,
                                 "Value":$values), [{
    build($_builder, $_state, type, queries, keys, values, Value(), Value(),
          Value(), BoolAttr(), IntegerAttr(), FloatAttr(), FloatAttr(),
          UnseenAttr(), UnitAttr());
  }]>];
}

#endif // QNT_DIALECT_IR_DECODEROPS_TD
