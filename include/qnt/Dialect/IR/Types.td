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
    #qnt.panels<version = 3, k_is_last = true, form = base3>
    ```
  }];
  let parameters = (ins "unsigned":$version, "bool":$k_is_last,
      DefaultValuedParameter<"PanelForm", "PanelForm::Words">:$form);
  let builders = [AttrBuilder<(ins "const PanelLayout &":$layout)>];
  let extraClassDeclaration = [{
    PanelLayout getValue(const Scheme &scheme) const;
  }];
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Qnt_KernelAttr : AttrDef<Qnt_Dialect, "Kernel"> {
  let mnemonic = "kernel";
  let summary = "Internal: one kernel of a matmul's plan";
  let description = [{
    `family` names a row of the target's table of kernels. A tile of `rows` by
    `columns` outputs has its accumulators in registers. On the GPU, `warps`
    warps share the tile, and each loads `steps` steps along K before it
    multiplies any. Calls of more than `up_to` rows go to the next kernel.

    ```mlir
    #qnt.kernel<family = "dot", rows = 4, columns = 16, up_to = 14>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$family,
                        DefaultValuedParameter<"unsigned", "0">:$rows,
                        DefaultValuedParameter<"unsigned", "0">:$columns,
                        DefaultValuedParameter<"unsigned", "1">:$warps,
                        DefaultValuedParameter<"unsigned", "1">:$steps,
                        DefaultValuedParameter<"unsigned", "0">:$up_to);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Qnt_PlanAttr : AttrDef<Qnt_Dialect, "Plan"> {
  let mnemonic = "plan";
  let summary = "Internal: all that was chosen for a matmul";
  let description = [{
    The kernels, from that for the fewest rows on. With `quantizes_lhs`, they
    can take the place of a `qnt.quantize` that makes the left side.

    ```mlir
    #qnt.plan<[<family = "dot", rows = 4, columns = 16, up_to = 14>,
               <family = "table">], quantizes_lhs = true>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"KernelAttr">:$kernels,
                        DefaultValuedParameter<"bool", "false">:$quantizes_lhs);
  let assemblyFormat = [{
    `<` `[` $kernels `]` (`,` `quantizes_lhs` `=` $quantizes_lhs^)? `>`
  }];
  let genVerifyDecl = 1;
}

def Qnt_TargetAttr : AttrDef<Qnt_Dialect, "Target"> {
  let mnemonic = "target";
  let summary = "The machine that a module is compiled for";
  let description = [{
    As a module's `qnt.target`, it tells each pass the CPU, or with `chip` the
    GPU whose memory holds the buffers. By default that is the host's CPU.

    ```mlir
    #qnt.target<chip = "sm_90a">
    ```
  }];
  let parameters = (ins StringRefParameter<"", [{""}]>:$cpu,
                        StringRefParameter<"", [{""}]>:$triple,
                        StringRefParameter<"", [{""}]>:$chip);
  let extraClassDeclaration = [{
    /// That of the nearest op around `op` that has one, or the default.
    static TargetAttr lookUp(Operation *op);
    bool isGpu() const { return !getChip().empty(); }
  }];
  let assemblyFormat = "`<` struct(params) `>`";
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

def Qnt_UnseenAttr : EnumAttr<Qnt_Dialect, Qnt_Unseen, "unseen"> {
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
