//===- LayoutOps.td - Ops that move elements ---------------*- tablegen -*-===//

#ifndef QNT_DIALECT_IR_LAYOUTOPS_TD
#define QNT_DIALECT_IR_LAYOUTOPS_TD

include "qnt/Dialect/IR/OpBase.td"

def Qnt_Indices : RankedTensorOf<[I32, I64]>;

// The operands are the sources, any indices, and then any dynamic numbers. The
// builders that take no result type infer the coarsest that is exact.
class Qnt_LayoutOp<string mnemonic, string syntax, list<Trait> traits = []>
    : Qnt_PublicOp<mnemonic, syntax, traits> {
  let results = (outs Qnt_AnyTensor:$result);
  let hasCanonicalizeMethod = 1;
  let extraClassDefinition = [{
    LogicalResult $cppClass::verify() { return verifyLayoutOp(*this); }
    LogicalResult $cppClass::canonicalize($cppClass op,
                                          PatternRewriter &rewriter) {
      return simplifyLayoutOp(op, rewriter);
    }
  }];
}

def Qnt_ReshapeOp : Qnt_LayoutOp<"reshape", [{
    $source oilist(`sizes` `(` $sizes `)` | `aligned` $aligned)
  }]> {
  let summary = "Gives the elements, in row-major order, another shape";
  let description = [{
    Like every [layout op](layout.md), it moves codes and scales and loses no
    bit, and it also takes plain tensors. `sizes` gives the result's dynamic
    extents. `aligned` promises that dynamic extents are multiples of their
    blocks.

    ```mlir
    %r = qnt.reshape %q : (!qnt.tensor<4x64xf32, #qnt.scheme<int4>>)
        -> !qnt.tensor<8x32xf32, #qnt.scheme<int4>>
    ```
  }];
  let arguments = (ins Qnt_AnyTensor:$source, Variadic<Index>:$sizes,
                       UnitAttr:$aligned);
  let builders = [OpBuilder<(ins "Value":$source, "ArrayRef<OpFoldResult>":$shape), [{
    buildLayoutOp($_builder, $_state, {MoveKind::Reshape, source, {}, {}, shape});
  }]>];
}

def Qnt_ExpandOp : Qnt_LayoutOp<"expand", "$source (`sizes` `(` $sizes^ `)`)?"> {
  let summary = "Broadcasts, as NumPy does";
  let description = [{
    Adds leading axes, and repeats axes of extent 1. `sizes` gives the result's
    dynamic extents.

    ```mlir
    %r = qnt.expand %q : (!qnt.tensor<1x64xf32, #qnt.scheme<int4>>)
        -> !qnt.tensor<2x8x64xf32, #qnt.scheme<int4>>
    ```
  }];
  let arguments = (ins Qnt_AnyTensor:$source, Variadic<Index>:$sizes);
  let builders = [OpBuilder<(ins "Value":$source, "ArrayRef<OpFoldResult>":$shape), [{
    buildLayoutOp($_builder, $_state, {MoveKind::Expand, source, {}, {}, shape});
  }]>];
}

def Qnt_PermuteOp : Qnt_LayoutOp<"permute", "$source `axes` `=` $axes"> {
  let summary = "Reorders the axes";
  let description = [{
    Axis `i` of the result is axis `axes[i]` of the source.

    ```mlir
    %r = qnt.permute %q axes = [1, 0]
        : (!qnt.tensor<8x64xf32, #qnt.scheme<fp8>>)
        -> !qnt.tensor<64x8xf32, #qnt.scheme<fp8>>
    ```
  }];
  let arguments = (ins Qnt_AnyTensor:$source, DenseI64ArrayAttr:$axes);
  let builders = [OpBuilder<(ins "Value":$source, "ArrayRef<int64_t>":$axes), [{
    buildLayoutOp($_builder, $_state, {MoveKind::Permute, source, {}, axes});
  }]>];
}

def Qnt_FlipOp : Qnt_LayoutOp<"flip", "$source `axes` `=` $axes (`aligned` $aligned^)?"> {
  let summary = "Reverses axes";
  let description = [{
    `aligned` promises that their dynamic extents are multiples of their blocks.

    ```mlir
    %r = qnt.flip %q axes = [1] : (!qnt.tensor<8x64xf32, #qnt.scheme<int4>>)
        -> !qnt.tensor<8x64xf32, #qnt.scheme<int4>>
    ```
  }];
  let arguments = (ins Qnt_AnyTensor:$source, DenseI64ArrayAttr:$axes,
                       UnitAttr:$aligned);
  let builders = [OpBuilder<(ins "Value":$source, "ArrayRef<int64_t>":$axes), [{
    buildLayoutOp($_builder, $_state, {MoveKind::Flip, source, {}, axes});
  }]>];
}

def Qnt_SliceOp : Qnt_LayoutOp<"slice", [{
    $source custom<DynamicIndexList>($offsets, $static_offsets)
    custom<DynamicIndexList>($sizes, $static_sizes)
    custom<DynamicIndexList>($steps, $static_steps) (`aligned` $aligned^)?
  }], [AttrSizedOperandSegments]> {
  let summary = "Takes evenly spaced elements of each axis";
  let description = [{
    The lists are the offsets, the sizes and the steps, and may hold SSA values.
    A negative step walks back from the offset. `aligned` promises that each
    dynamic offset is the first element of a block, or the last if it walks
    back.

    ```mlir
    %r = qnt.slice %q [0, %k] [8, 32] [1, 1] aligned
        : (!qnt.tensor<8x64xf32, #qnt.scheme<int4>>, index)
        -> !qnt.tensor<8x32xf32, #qnt.scheme<int4>>
    ```
  }];
  let arguments = (ins Qnt_AnyTensor:$source, Variadic<Index>:$offsets,
                       Variadic<Index>:$sizes, Variadic<Index>:$steps,
                       DenseI64ArrayAttr:$static_offsets,
                       DenseI64ArrayAttr:$static_sizes,
                       DenseI64ArrayAttr:$static_steps, UnitAttr:$aligned);
  let builders = [OpBuilder<(ins "Value":$source,
      "ArrayRef<OpFoldResult>":$offsets, "ArrayRef<OpFoldResult>":$sizes,
      "ArrayRef<OpFoldResult>":$steps), [{
    buildLayoutOp($_builder, $_state,
                  {MoveKind::Slice, source, {}, {}, sizes, offsets, steps});
  }]>];
}

def Qnt_SelectOp : Qnt_LayoutOp<"select", "$source `,` $indices `axis` `=` $axis"> {
  let summary = "Takes whole slices by their indices";
  let description = [{
    As `numpy.take`: the indices' axes take the place of `axis`.
    An index that is negative or too large is an error.

    ```mlir
    %r = qnt.select %q, %i axis = 0
        : (!qnt.tensor<8x64xf32, #qnt.scheme<fp8>>, tensor<3xi64>)
        -> !qnt.tensor<3x64xf32, #qnt.scheme<fp8>>
    ```
  }];
  let arguments = (ins Qnt_AnyTensor:$source, Qnt_Indices:$indices,
                       I64Attr:$axis);
  let builders = [OpBuilder<(ins "Value":$source, "Value":$indices,
                                 "int64_t":$axis), [{
    buildLayoutOp($_builder, $_state, {MoveKind::Select, source, indices, axis});
  }]>];
}

def Qnt_GatherOp : Qnt_LayoutOp<"gather", "$source `,` $indices `axis` `=` $axis"> {
  let summary = "Takes single elements by their indices";
  let description = [{
    As `numpy.take_along_axis`. Static extents of 1 broadcast.
    An index that is negative or too large is an error.

    ```mlir
    %r = qnt.gather %q, %i axis = 0
        : (!qnt.tensor<8x64xf32, #qnt.scheme<fp8>>, tensor<3x64xi64>)
        -> !qnt.tensor<3x64xf32, #qnt.scheme<fp8>>
    ```
  }];
  let arguments = (ins Qnt_AnyTensor:$source, Qnt_Indices:$indices,
                       I64Attr:$axis);
  let builders = [OpBuilder<(ins "Value":$source, "Value":$indices,
                                 "int64_t":$axis), [{
    buildLayoutOp($_builder, $_state, {MoveKind::Gather, source, indices, axis});
  }]>];
}

def Qnt_ConcatOp : Qnt_LayoutOp<"concat", "$sources `axis` `=` $axis (`aligned` $aligned^)?"> {
  let summary = "Joins tensors along an axis";
  let description = [{
    Global scales are folded into `f32` block scales. `aligned` promises that
    the dynamic extents along `axis`, but for the last, are multiples of their
    blocks.

    ```mlir
    %r = qnt.concat %a, %b axis = 0
        : (!qnt.tensor<8x64xf32, #qnt.scheme<int4>>,
           !qnt.tensor<2x64xf32, #qnt.scheme<int4>>)
        -> !qnt.tensor<10x64xf32, #qnt.scheme<int4>>
    ```
  }];
  let arguments = (ins Variadic<Qnt_AnyTensor>:$sources, I64Attr:$axis,
                       UnitAttr:$aligned);
  let builders = [OpBuilder<(ins "ValueRange":$sources, "int64_t":$axis), [{
    buildLayoutOp($_builder, $_state, {MoveKind::Concat, sources, {}, axis});
  }]>];
}

class Qnt_SearchOp<string mnemonic, string extreme>
    : Qnt_PublicOp<mnemonic, "$source `axis` `=` $axis"> {
  let summary = "Finds the " # extreme # " value along an axis";
  let description = [{
    Compares dequantized values. The first wins a tie, and a NaN wins over any
    number. The axis stays, with extent 1, and must not be empty.

    ```mlir
    %i = qnt.}] # mnemonic # [{ %q axis = 1
        : (!qnt.tensor<8x64xf32, #qnt.scheme<int4>>) -> tensor<8x1xi64>
    ```
  }];
  let arguments = (ins Qnt_AnyTensor:$source, I64Attr:$axis);
  let results = (outs Qnt_Indices:$result);
}

def Qnt_ArgmaxOp : Qnt_SearchOp<"argmax", "greatest">;
def Qnt_ArgminOp : Qnt_SearchOp<"argmin", "least">;

#endif // QNT_DIALECT_IR_LAYOUTOPS_TD
