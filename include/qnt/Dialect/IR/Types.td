//===- Types.td - Attributes and the tensor type -----------*- tablegen -*-===//

#ifndef QNT_DIALECT_IR_TYPES_TD
#define QNT_DIALECT_IR_TYPES_TD

include "mlir/IR/AttrTypeBase.td"
include "qnt/Dialect/IR/Dialect.td"
include "qnt/Format/Enums.td"

def Qnt_SchemeAttr : AttrDef<Qnt_Dialect, "Scheme"> {
  let mnemonic = "scheme";
  let summary = "How a tensor is quantized";
  let description = [{
    A scheme gives the `value` type of the codes, the `level` that scales apply
    at, the `scale` type, the `store` and an optional `mode`. It may also be the
    name of a preset. [Schemes](schemes.md) lists the cases and their rules.

    ```mlir
    #qnt.scheme<value = q8s, level = block<[*]>, scale = f32, store = native>
    #qnt.scheme<nvfp4>
    ```
  }];
  let parameters = (ins AttrParameter<"Scheme", "the fields",
                                      "const Scheme &">:$value);
  let skipDefaultBuilders = 1;
  let builders = [AttrBuilder<(ins "const Scheme &":$value), [{
    return $_get($_ctxt, value.normalize());
  }]>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Qnt_LayoutAttr : AttrDef<Qnt_Dialect, "Layout"> {
  let mnemonic = "panels";
  let summary = "Internal: the kernel layout of weights";
  let description = [{
    The compiler chooses this layout, and promises nothing about it across
    versions. One from another version is refused.

    ```mlir
    #qnt.panels<version = 2, depth_is_last = true, form = base3>
    ```
  }];
  let parameters = (ins "unsigned":$version, "bool":$depth_is_last,
      DefaultValuedParameter<"PanelForm", "PanelForm::Words">:$form);
  let builders = [AttrBuilder<(ins "const PanelLayout &":$layout), [{
    return $_get($_ctxt, PanelLayout::version, layout.depthIsLast, layout.form);
  }]>];
  let extraClassDeclaration = [{
    PanelLayout getValue(const Scheme &scheme) const {
      return {scheme, getDepthIsLast(), getForm()};
    }
  }];
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Qnt_KernelAttr : AttrDef<Qnt_Dialect, "Kernel"> {
  let mnemonic = "kernel";
  let summary = "Internal: the tiling chosen for a matmul";
  let description = [{
    A tile of `rows` by `columns` outputs is summed in registers. On the GPU,
    `warps` warps share a tile and split K. On the CPU, `tables_from` or more
    rows are summed through tables of partial sums instead, and for
    `staged_from` or more the weights are first decoded into the L1 cache. For
    both, 0 means never.

    Families `batch` and `prefill` use tensor cores. A warp of the first loads
    `steps` steps along K at once, or as many groups of them for up to four
    rows. Without `wgmma`, that many blocks of the second share a
    multiprocessor. With `up_to`, kernel `then` takes the calls that have more
    rows.

    ```mlir
    #qnt.kernel<rows = 4, columns = 16, tables_from = 24>
    ```
  }];
  let parameters = (ins "unsigned":$rows, "unsigned":$columns,
                        DefaultValuedParameter<"unsigned", "1">:$warps,
                        DefaultValuedParameter<"unsigned", "0">:$tables_from,
                        DefaultValuedParameter<"unsigned", "0">:$staged_from,
                        DefaultValuedParameter<"KernelFamily",
                                               "KernelFamily::Vector">:$family,
                        DefaultValuedParameter<"unsigned", "1">:$steps,
                        DefaultValuedParameter<"unsigned", "0">:$up_to,
                        OptionalParameter<"KernelAttr">:$then);
  let builders = [AttrBuilder<(ins "unsigned":$rows, "unsigned":$columns,
      CArg<"unsigned", "0">:$tablesFrom, CArg<"unsigned", "0">:$stagedFrom), [{
    return $_get($_ctxt, rows, columns, 1, tablesFrom, stagedFrom,
                 KernelFamily::Vector, 1, 0, KernelAttr());
  }]>];
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Qnt_CalibrationAttr : EnumAttr<Qnt_Dialect, Qnt_Calibration, "calibration"> {
  let assemblyFormat = "$value";
}
def Qnt_RoundingAttr : EnumAttr<Qnt_Dialect, Qnt_Rounding, "rounding"> {
  let assemblyFormat = "$value";
}
def Qnt_ScaleRoundingAttr
    : EnumAttr<Qnt_Dialect, Qnt_ScaleRounding, "scale_rounding"> {
  let assemblyFormat = "$value";
}

def Qnt_MoveKindAttr : EnumAttr<Qnt_Dialect, Qnt_MoveKind, "move"> {
  let assemblyFormat = "`<` $value `>`";
}

def Qnt_Tensor : TypeDef<Qnt_Dialect, "QuantizedTensor"> {
  let mnemonic = "tensor";
  let summary = "quantized tensor";
  let description = [{
    A logical shape, the float type that it stands for, and a scheme. Any
    extent may be dynamic.

    ```mlir
    !qnt.tensor<2560x?xf32, #qnt.scheme<bitnet>>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape,
                        "Type":$expressedType, "SchemeAttr":$schemeAttr,
                        OptionalParameter<"LayoutAttr">:$layoutAttr);
  let builders = [TypeBuilderWithInferredContext<(ins
      "ArrayRef<int64_t>":$shape, "Type":$expressedType,
      "const Scheme &":$scheme), [{
    MLIRContext *context = expressedType.getContext();
    return $_get(context, shape, expressedType,
                 SchemeAttr::get(context, scheme), LayoutAttr());
  }]>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    const Scheme &getScheme() const { return getSchemeAttr().getValue(); }
    std::optional<PanelLayout> getLayout() const;
    int64_t getRank() const { return getShape().size(); }
    int64_t getNumDynamicDims() const;
    bool hasStaticShape() const { return getNumDynamicDims() == 0; }

    SmallVector<StoragePart, 4> getStorageParts() const;
    /// The types that `qnt.assemble` takes and `qnt.disassemble` returns.
    SmallVector<Type> getStorageTypes() const;
  }];
}

#endif // QNT_DIALECT_IR_TYPES_TD
