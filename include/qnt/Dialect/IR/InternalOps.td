//===- InternalOps.td - Ops that only passes create --------*- tablegen -*-===//
//
// These carry no compatibility promise.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_DIALECT_IR_INTERNALOPS_TD
#define QNT_DIALECT_IR_INTERNALOPS_TD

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

//===----------------------------------------------------------------------===//
// Storage ops
//===----------------------------------------------------------------------===//

def Qnt_StorageOpInterface
    : OpInterface<"StorageOpInterface", [DestinationStyleOpInterface]> {
  let cppNamespace = "::mlir::qnt";
  let description = [{
    An op on storage tensors or memrefs that overwrites all of its outputs.
    `extents` is the logical shape, static extents included.
  }];
  let methods = [
    InterfaceMethod<"", "::mlir::OperandRange", "getInputs">,
    InterfaceMethod<"", "::mlir::OperandRange", "getOutputs">,
    InterfaceMethod<"", "::mlir::OperandRange", "getExtents">];
}

class Qnt_StorageOp<string mnemonic, dag attributes, list<Trait> traits = []>
    : Qnt_Op<"storage." # mnemonic, traits # [
        AttrSizedOperandSegments, Qnt_StorageOpInterface,
        DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let arguments = !con((ins Variadic<AnyType>:$inputs,
                            Variadic<AnyShaped>:$outputs,
                            Variadic<Index>:$extents),
                       attributes, Qnt_Recipe.options);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  string syntax = [{
    attr-dict (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    `outs` `(` $outputs `:` type($outputs) `)`
    `extents` `(` $extents `)` (`->` type($results)^)?
  }];
  let assemblyFormat = syntax;
  let hasVerifier = 1;
  let extraClassDeclaration = Qnt_Recipe.accessors # [{
    MutableOperandRange getDpsInitsMutable() { return getOutputsMutable(); }
  }];
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
      getStorageEffects(*this, effects);
    }
  }];
}

defvar WithScheme = (ins Qnt_SchemeAttr:$scheme);

def Qnt_StorageCalibrateGlobalOp
    : Qnt_StorageOp<"calibrate_global", WithScheme> {
  let summary = "source -> global";
}
def Qnt_StorageCalibrateOp : Qnt_StorageOp<"calibrate", WithScheme> {
  let summary = "source, any global -> scales, any zeros";
}
def Qnt_StorageRoundScalesOp : Qnt_StorageOp<"round_scales", (ins)> {
  let summary = "f32 scales -> stored scales";
}
def Qnt_StorageEncodeOp : Qnt_StorageOp<"encode", WithScheme> {
  let summary = "source, scales, any zeros, any global -> codes";
}
def Qnt_StorageQuantizeOp : Qnt_StorageOp<"quantize", WithScheme> {
  let summary = "source, any global -> codes, scales, any zeros";
}
def Qnt_StorageDecodeOp : Qnt_StorageOp<"decode", WithScheme> {
  let summary = "storage -> floats";
}
def Qnt_StorageChangeStoreOp : Qnt_StorageOp<"change_store",
    !con(WithScheme, (ins Qnt_SchemeAttr:$result_scheme))> {
  let summary = "codes -> codes";
}
def Qnt_StorageCastOp : Qnt_StorageOp<"cast", (ins)> {
  let summary = "floats -> floats";
}
def Qnt_StorageFillOp : Qnt_StorageOp<"fill", (ins TypeAttr:$value_type)> {
  let summary = "a scalar's bits, any strides and offset -> elements";
}
def Qnt_StorageFillQuantizedOp : Qnt_StorageOp<"fill_quantized",
    !con(WithScheme, (ins TypeAttr:$value_type, TypeAttr:$expressed_type))> {
  let summary = "a scalar's bits -> storage";
}
def Qnt_StorageRepackOp : Qnt_StorageOp<"repack",
    !con(WithScheme, (ins Qnt_LayoutAttr:$layout))> {
  let summary = "storage -> storage in a kernel layout";
}

def Qnt_StorageMoveOp : Qnt_StorageOp<"move", (ins
    Qnt_MoveKindAttr:$kind, DenseI64ArrayAttr:$axes, UnitAttr:$aligned,
    TypeArrayAttr:$source_types, TypeAttr:$result_type)> {
  let summary = "each source's storage, any indices -> storage";
  let description = [{
    `extents` holds the shapes of the sources, any indices and the result, and
    then any offsets and steps.
  }];
}
def Qnt_StorageSearchOp : Qnt_StorageOp<"search", (ins
    OptionalAttr<Qnt_SchemeAttr>:$scheme, I64Attr:$axis, UnitAttr:$least)> {
  let summary = "floats or storage -> the indices of the greatest or least";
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

// `body` computes one element of the output. It takes an element of each of the
// last inputs, which `maps` find from the output's position.
class Qnt_ElementwiseStorageOp<string mnemonic, dag attributes>
    : Qnt_StorageOp<mnemonic, !con((ins AffineMapArrayAttr:$maps), attributes),
                    [IsolatedFromAbove]> {
  let regions = (region MaxSizedRegion<1>:$body);
  let assemblyFormat = syntax # "($body^)?";
}

def Qnt_StorageMapOp : Qnt_ElementwiseStorageOp<"map", (ins
    DefaultValuedAttr<I64Attr, "0">:$reductions)> {
  let summary = "tensors and scalars' bits -> elements";
  let description = [{
    `extents` holds the outputs' shape, and then those of `reductions` more
    loops. If there are any, the body's first arguments carry each output from
    one step to the next, starting from the first inputs.
  }];
}

def Qnt_StorageMatmulOp : Qnt_ElementwiseStorageOp<"matmul", (ins
    OptionalAttr<Qnt_SchemeAttr>:$lhs_scheme, UnitAttr:$quantize_lhs,
    OptionalAttr<Qnt_SchemeAttr>:$rhs_scheme,
    OptionalAttr<Qnt_LayoutAttr>:$rhs_layout, UnitAttr:$transpose_rhs,
    OptionalAttr<Qnt_KernelAttr>:$kernel)> {
  let summary = "left side, right side, any epilogue's inputs -> result";
  let description = [{
    Each side is floats, or storage if it has a scheme. There is a `kernel` if
    the weights are ternary or have a layout. With `quantize_lhs` the left side
    is floats that the kernel quantizes, followed by their parameters unless it
    also calibrates. `extents` holds the shapes of the left side, the right side
    and the result. Any `body` is the epilogue, whose first argument is the
    product.
  }];
  let extraClassDeclaration = Qnt_Recipe.accessors # [{
    MutableOperandRange getDpsInitsMutable() { return getOutputsMutable(); }
    OperandRange getLhs();
    OperandRange getRhs();
    OperandRange getLhsExtents();
    OperandRange getRhsExtents();
    OperandRange getResultExtents();
  }];
  let hasCanonicalizer = 1;
}

//===----------------------------------------------------------------------===//
// Host ops
//===----------------------------------------------------------------------===//

def Qnt_HostBufferOp : Qnt_Op<"host.buffer", [Pure]> {
  let summary = "Sees a pointer as a row-major memref";
  let arguments = (ins AnyType:$address, Variadic<Index>:$sizes);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = [{
    $address `[` $sizes `]` attr-dict `:` type($address) `to` type($result)
  }];
  let hasVerifier = 1;
  let hasCanonicalizer = 1;
}

def Qnt_HostAddressOp : Qnt_Op<"host.address", [Pure]> {
  let summary = "Gives the pointer to a row-major memref's first element";
  let arguments = (ins AnyMemRef:$buffer);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer) `to` type($result)";
  let hasFolder = 1;
}

def Qnt_HostRequireOp : Qnt_Op<"host.require", [
    MemoryEffects<[MemWrite]>]> {
  let summary = "Returns an error unless `condition` holds";
  let description = [{
    The error's text is "`claim` `expected`, but is `actual`".
  }];
  let arguments = (ins I1:$condition, StrAttr:$claim, Index:$actual,
                       Index:$expected);
  let assemblyFormat =
      "$condition `,` $claim `(` $actual `,` $expected `)` attr-dict";
  let hasCanonicalizeMethod = 1;
}

class Qnt_RuntimeOp<string mnemonic, list<Trait> traits>
    : Qnt_Op<mnemonic, traits> {
  let arguments = (ins StrAttr:$callee, Variadic<AnyType>:$arguments);
  let results = (outs Optional<AnyType>:$result);
  let assemblyFormat = [{
    $callee `(` $arguments `)` attr-dict `:` functional-type(operands, results)
  }];
}

def Qnt_HostCallOp : Qnt_RuntimeOp<"host.call", []> {
  let summary = "Calls the runtime, and returns its status if it fails";
}
def Qnt_HostQueryOp : Qnt_RuntimeOp<"host.query", [NoMemoryEffect]> {
  let summary = "A `qnt.host.call` that changes nothing";
}

#endif // QNT_DIALECT_IR_INTERNALOPS_TD
