//===- StorageOps.td - Ops that only passes create ---------*- tablegen -*-===//
//
// These carry no compatibility promise.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_DIALECT_STORAGE_STORAGEOPS_TD
#define QNT_LIB_DIALECT_STORAGE_STORAGEOPS_TD

include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "qnt/Dialect/IR/OpBase.td"

def Qnt_RepackOp : Qnt_Op<"repack", [Pure]> {
  let summary = "Moves weights into a kernel layout";
  let arguments = (ins Qnt_Tensor:$source);
  let results = (outs Qnt_Tensor:$result);
  let assemblyFormat =
      "$source attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Qnt_FlattenScalesOp : Qnt_Op<"flatten_scales", [Pure]> {
  let summary = "Multiplies super-blocks into `f32` block scales";
  let arguments = (ins Qnt_Tensor:$source);
  let results = (outs Qnt_Tensor:$result);
  let builders = [OpBuilder<(ins "Value":$source)>];
  let assemblyFormat =
      "$source attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Qnt_LookupOp : Qnt_Op<"lookup", [NoMemoryEffect]> {
  let summary = "Dequantizes whole rows of weights that are in a kernel layout";
  let arguments = (ins Qnt_Tensor:$table, AnyRankedTensor:$indices);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat =
      "$table `,` $indices attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

// These three tell upstream's bufferization who shares a buffer, and who writes
// it.

def Qnt_ViewOp : Qnt_Op<"view", [Pure]> {
  let summary = "Sees a tensor's elements from `offset` on as another tensor";
  let arguments = (ins AnyRankedTensor:$source, Index:$offset,
                       Variadic<Index>:$sizes);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $source `[` $offset `]` `sizes` `(` $sizes `)` attr-dict
    `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Qnt_ClaimOp : Qnt_Op<"claim"> {
  let summary = "Gives a buffer to write into that holds a tensor's elements";
  let description = [{ It is the tensor's own, unless that is still needed. }];
  let arguments = (ins AnyRankedTensor:$source);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
}

def Qnt_AssignOp : Qnt_Op<"assign", [SameVariadicOperandSize]> {
  let summary = "Copies each source into its target, as if all at once";
  let description = [{ A source may lie in any of the targets. }];
  let arguments = (ins Variadic<AnyShaped>:$sources,
                       Variadic<AnyMemRef>:$targets);
  let assemblyFormat = [{
    `(` $sources `)` `into` `(` $targets `)` attr-dict
    `:` `(` type($sources) `)` `,` `(` type($targets) `)`
  }];
}

//===----------------------------------------------------------------------===//
// Storage ops
//===----------------------------------------------------------------------===//

def Qnt_StorageOpInterface
    : OpInterface<"StorageOpInterface", [DestinationStyleOpInterface]> {
  let cppNamespace = "::mlir::qnt";
  let description = [{
    An op on storage tensors or memrefs. All but `insert` overwrite their outputs.
    `extents` is the logical shape, static extents included. An operand that is
    a quantized tensor is a list of its planes.
  }];
  let methods = [
    InterfaceMethod<"", "::mlir::OperandRange", "getOutputs">,
    InterfaceMethod<"", "::mlir::OperandRange", "getExtents">];
}

// `inputs` print by name, as in `source(%0 : tensor<8xf32>)`, and so do the lists
// of extents that are named in `shapes`.
class Qnt_StorageOp<string mnemonic, dag inputs, dag attributes,
                    list<string> shapes = [], list<Trait> traits = []>
    : Qnt_Op<"storage." # mnemonic, traits # [
        AttrSizedOperandSegments, Qnt_StorageOpInterface,
        DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let arguments = !con(inputs,
                       !dag(ins, !listsplat(Variadic<Index>, !size(shapes)), shapes),
                       (ins Variadic<AnyShaped>:$outputs,
                            Variadic<Index>:$extents),
                       attributes, Qnt_Recipe.options);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  defvar names = !foreach(i, !range(!size(inputs)), !getdagname(inputs, i));
  defvar typed = !foreach(i, !range(!size(inputs)),
      !if(!or(!isa<Variadic>(!getdagarg<Constraint>(inputs, i)),
              !isa<Optional>(!getdagarg<Constraint>(inputs, i))),
          "(`" # names[i] # "` `(` $" # names[i] # "^ `:` type($" # names[i] # ") `)`)?",
          "`" # names[i] # "` `(` $" # names[i] # " `:` type($" # names[i] # ") `)`"));
  defvar untyped = !foreach(name, shapes, "(`" # name # "` `(` $" # name # "^ `)`)?");
  string syntax = "attr-dict " # !interleave(typed # untyped, " ") # [{
    `outs` `(` $outputs `:` type($outputs) `)`
    `extents` `(` $extents `)` (`->` type($results)^)?
  }];
  let assemblyFormat = syntax;
  let hasVerifier = 1;
  code declarations = Qnt_Recipe.accessors # [{
    MutableOperandRange getDpsInitsMutable() { return getOutputsMutable(); }
  }];
  let extraClassDeclaration = declarations;
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
      getStorageEffects(*this, effects);
    }
  }];
}

defvar WithScheme = (ins Qnt_SchemeAttr:$scheme);

defvar Floats = (ins AnyShaped:$source);
defvar FloatsAndGlobal = (ins AnyShaped:$source, Optional<AnyShaped>:$global);
defvar Planes = (ins Variadic<AnyShaped>:$source);

def Qnt_StorageCalibrateGlobalOp
    : Qnt_StorageOp<"calibrate_global", Floats, WithScheme> {
  let summary = "Finds the global scale";
}
def Qnt_StorageCalibrateOp
    : Qnt_StorageOp<"calibrate", FloatsAndGlobal, WithScheme> {
  let summary = "Finds each block's scale and any zero";
}
def Qnt_StorageSearchOp : Qnt_StorageOp<"search",
    (ins AnyShaped:$source, Optional<AnyShaped>:$importance,
         Variadic<AnyShaped>:$start, Optional<AnyShaped>:$global),
    WithScheme, ["importance_extents"]> {
  let summary = "Finds each block's scale and any offset by `search`";
  let description = [{
    With super-blocks the outputs are `f32`. The op then either fits them, or
    gives the best neighbors of `start`, relative to the super-blocks' scales.
  }];
}

// These have `f32` scales and any offsets on one side, and super-blocks on the
// other.
def Qnt_StorageCalibrateSuperOp
    : Qnt_StorageOp<"calibrate_super", Planes, WithScheme> {
  let summary = "Finds the scales of super-blocks";
}
def Qnt_StorageNestScalesOp : Qnt_StorageOp<"nest_scales",
    (ins Variadic<AnyShaped>:$source, Optional<AnyShaped>:$global), WithScheme> {
  let summary = "Stores block scales relative to those of their super-blocks";
  let description = [{ Without `global`, they are relative already. }];
}
def Qnt_StorageFlattenScalesOp : Qnt_StorageOp<"flatten_scales",
    (ins AnyShaped:$scales, AnyShaped:$global), WithScheme> {
  let summary = "Multiplies block scales by those of their super-blocks";
}

def Qnt_StorageRoundScalesOp : Qnt_StorageOp<"round_scales", Floats, (ins)> {
  let summary = "Rounds `f32` scales to their stored type";
}
def Qnt_StorageEncodeOp : Qnt_StorageOp<"encode",
    (ins AnyShaped:$source, Variadic<AnyShaped>:$parameters), WithScheme> {
  let summary = "Finds the codes, given all other planes";
}
def Qnt_StorageQuantizeOp
    : Qnt_StorageOp<"quantize", FloatsAndGlobal, WithScheme> {
  let summary = "Finds all planes but the global scale";
}
def Qnt_StorageDecodeOp : Qnt_StorageOp<"decode", Planes, WithScheme> {
  let summary = "Dequantizes";
}
def Qnt_StorageChangeStoreOp : Qnt_StorageOp<"change_store",
    (ins AnyShaped:$codes),
    !con(WithScheme, (ins Qnt_SchemeAttr:$result_scheme))> {
  let summary = "Moves codes into another store";
}
def Qnt_StorageCastOp : Qnt_StorageOp<"cast", Floats, (ins)> {
  let summary = "Converts floats";
}
def Qnt_StorageFillOp : Qnt_StorageOp<"fill",
    (ins AnyType:$value, Optional<Index>:$offset), (ins TypeAttr:$value_type),
    ["strides"]> {
  let summary = "Gives every element the value whose bits it is passed";
  let description = [{ With an `offset`, it fills a strided view. }];
}
def Qnt_StorageFillQuantizedOp : Qnt_StorageOp<"fill_quantized",
    (ins AnyType:$value),
    !con(WithScheme, (ins TypeAttr:$value_type, TypeAttr:$expressed_type))> {
  let summary = "Writes the planes of a tensor that has one value";
}
def Qnt_StorageRepackOp : Qnt_StorageOp<"repack", Planes,
    !con(WithScheme, (ins Qnt_LayoutAttr:$layout))> {
  let summary = "Moves weights into a kernel layout";
}

def Qnt_StorageMoveOp : Qnt_StorageOp<"move",
    (ins Variadic<AnyShaped>:$sources, Optional<AnyShaped>:$indices),
    (ins Qnt_MoveKindAttr:$kind, DenseI64ArrayAttr:$axes, UnitAttr:$aligned,
         TypeArrayAttr:$source_types, TypeAttr:$result_type),
    ["source_extents", "index_extents", "offsets", "steps"]> {
  let summary = "Does the work of a layout op";
  let description = [{
    `sources` and `source_extents` go source by source, as `source_types` does.
  }];
}
def Qnt_StorageArgExtremeOp : Qnt_StorageOp<"arg_extreme", Planes, (ins
    OptionalAttr<Qnt_SchemeAttr>:$scheme, I64Attr:$axis, UnitAttr:$least)> {
  let summary = "Finds the indices of the greatest or the least values";
}

def Qnt_StorageLookupOp : Qnt_StorageOp<"lookup",
    (ins Variadic<AnyShaped>:$source, AnyShaped:$indices, AnyShaped:$is_bad),
    !con(WithScheme, (ins Qnt_LayoutAttr:$layout)), ["source_extents"]> {
  let summary = "Does the work of `qnt.lookup`";
}

def Qnt_StorageCheckIndicesOp : Qnt_StorageOp<"check_indices",
    (ins AnyShaped:$indices), (ins I64Attr:$subject), ["limits"]> {
  let summary = "Reports an index that isn't under its limit";
  let description = [{
    The limits repeat along the indices, and `subject` is a `qnt_rt_subject`.
    The output is 1 if an index is bad. A GPU can't end the call then, so the
    kernel that uses the indices takes this as `is_bad`, and does nothing.
  }];
}

def Qnt_StorageYieldOp : Qnt_Op<"storage.yield", [Pure, Terminator]> {
  let summary = "Gives an element of each output";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Qnt_StorageIndexOp : Qnt_Op<"storage.index", [Pure]> {
  let summary = "Gives a body's position along one loop";
  let arguments = (ins I64Attr:$axis);
  let results = (outs Index:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Qnt_StorageReadOp : Qnt_Op<"storage.read", [Pure]> {
  let summary = "Reads any element of a body's input, or else gives zero";
  let description = [{ `input` is the body's argument for that input. }];
  let arguments = (ins AnyType:$input, Index:$offset, I1:$exists);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $input `[` $offset `]` `if` $exists attr-dict `:` type($input) `->` type($result)
  }];
}

def Qnt_StorageCheckOp : Qnt_Op<"storage.check", [MemoryEffects<[MemWrite]>]> {
  let summary = "Reports an index that isn't under `extent`";
  let arguments = (ins Index:$index, Index:$extent);
  let assemblyFormat = "$index `,` $extent attr-dict";
}

// `body` computes one element of the output. It takes an element of each of
// `body_inputs`, which `maps` find from the output's position.
class Qnt_ElementwiseStorageOp<string mnemonic, dag inputs, dag attributes,
                               list<string> shapes = []>
    : Qnt_StorageOp<mnemonic, !con(inputs, (ins Variadic<AnyType>:$body_inputs)),
                    !con((ins AffineMapArrayAttr:$maps), attributes), shapes,
                    [IsolatedFromAbove]> {
  let regions = (region MaxSizedRegion<1>:$body);
  let assemblyFormat = syntax # "($body^)?";
}

def Qnt_StorageMapOp : Qnt_ElementwiseStorageOp<"map", (ins),
    (ins DefaultValuedAttr<I64Attr, "0">:$reductions)> {
  let summary = "Does the work of a `linalg.generic`";
  let description = [{
    `extents` are those of the loops: the outputs' axes, and then `reductions`
    more. If there are any, the body's first arguments carry each output from
    one step to the next, starting from the first inputs.
  }];
}

def Qnt_StorageInsertOp : Qnt_ElementwiseStorageOp<"insert",
    (ins Variadic<AnyShaped>:$parameters, Index:$step),
    (ins OptionalAttr<Qnt_SchemeAttr>:$scheme), ["target_extents"]> {
  let summary = "Writes some elements of a tensor, and keeps the rest";
  let description = [{
    `extents` are those of the loops. The body gives an element, its row-major
    number in the target, and whether to write it. Along the last loop the
    number grows by `step`, and the condition stays.

    With a scheme, the elements are `f32` and make whole lines, which are
    quantized. The outputs are then the planes that have a part for each line,
    and `parameters` the others.
  }];
}

def Qnt_StorageAttentionOp : Qnt_ElementwiseStorageOp<"attention",
    (ins Optional<AnyShaped>:$queries, Variadic<AnyShaped>:$keys,
         Variadic<AnyShaped>:$values, Optional<AnyShaped>:$lengths,
         Optional<AnyShaped>:$is_bad, Optional<AnyShaped>:$mask,
         Optional<AnyShaped>:$sinks),
    !con((ins OptionalAttr<Qnt_SchemeAttr>:$key_scheme,
              OptionalAttr<Qnt_SchemeAttr>:$value_scheme,
              UnitAttr:$transpose_result), Qnt_Attention.options),
    ["key_extents", "mask_extents"]> {
  let summary = "Does the work of `qnt.attention`";
  let description = [{
    `extents` are `[B, H, T, E]`. With `transpose_result`, the output is
    `[B, T, H, E]`. Either `queries` are given, or the body computes them.
  }];
  let hasCanonicalizer = 1;
}

def Qnt_StorageMatmulOp : Qnt_ElementwiseStorageOp<"matmul",
    (ins Variadic<AnyShaped>:$lhs, Variadic<AnyShaped>:$lhs_parameters,
         Variadic<AnyShaped>:$rhs, Variadic<AnyType>:$prologue_inputs,
         Optional<AnyShaped>:$experts, Optional<AnyMemRef>:$groups,
         Optional<Index>:$capacity),
    (ins OptionalAttr<Qnt_SchemeAttr>:$lhs_scheme, UnitAttr:$quantize_lhs,
         OptionalAttr<Qnt_SchemeAttr>:$rhs_scheme,
         OptionalAttr<Qnt_LayoutAttr>:$rhs_layout, UnitAttr:$transpose_rhs,
         OptionalAttr<Qnt_PlanAttr>:$plan, UnitAttr:$paired,
         UnitAttr:$lenient,
         OptionalAttr<TypedArrayAttrBase<AffineMapArrayAttr, "maps of steps">>
             :$prologue_maps),
    ["lhs_extents", "rhs_extents"]> {
  let summary = "Multiplies, and computes any prologue and epilogue";
  let description = [{
    Each side is floats, or planes if it has a scheme. With `quantize_lhs` the
    left side is floats that the kernel quantizes, with any `lhs_parameters`, or
    else by calibrating.

    Any `body` is the epilogue, whose first argument is the product. If it is
    `paired`, it takes an even column and the odd one after it, and the output
    has half the columns.

    A `prologue` computes the left side's floats, in place of `lhs`. Its steps
    are bodies over `lhs_extents`, and the last gives the elements. Each earlier
    one gives `f32` terms, whose sum along K is a first argument of all later
    steps. Each step has a list of `prologue_maps`, and so many inputs.

    With `experts` it is a `qnt.routed_matmul`. Generating its kernels adds the
    table of `groups`, each of at most `capacity` rows. See `Routes.h`.
  }];
  let regions = (region MaxSizedRegion<1>:$body,
                        VariadicRegion<SizedRegion<1>>:$prologue);
  let assemblyFormat = syntax # "($body^)? (`prologue` $prologue^)?";
  let extraClassDeclaration = declarations # [{
    /// Of the left side's first plane, or of what the prologue gives.
    Type getLhsElementType();
  }];
  let hasCanonicalizer = 1;
}

#endif // QNT_LIB_DIALECT_STORAGE_STORAGEOPS_TD
