//===- OpBase.td - What public and internal ops share ------*- tablegen -*-===//

#ifndef QNT_DIALECT_IR_OPBASE_TD
#define QNT_DIALECT_IR_OPBASE_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qnt/Dialect/IR/Types.td"

def Qnt_AnyTensor
    : AnyTypeOf<[AnyRankedTensor, Qnt_Tensor], "plain or quantized tensor">;

// Operands, then options, then a function type.
class Qnt_OpWithSyntax<string mnemonic, string syntax, list<Trait> traits>
    : Qnt_Op<mnemonic, traits> {
  let assemblyFormat =
      syntax # " attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

class Qnt_PublicOp<string mnemonic, string syntax, list<Trait> traits = []>
    : Qnt_OpWithSyntax<mnemonic, syntax, !listconcat([NoMemoryEffect], traits)>;

// The options of an op that quantizes. The default calibration depends on the
// scheme, so ask `getRecipe`.
def Qnt_Recipe {
  dag scaleOptions = (ins
    OptionalAttr<Qnt_CalibrationAttr>:$calibration,
    DefaultValuedOptionalAttr<Qnt_ScaleRoundingAttr,
                              "ScaleRounding::Up">:$scale_rounding);
  dag options = !con(scaleOptions, (ins
    DefaultValuedOptionalAttr<Qnt_RoundingAttr,
                              "Rounding::NearestEven">:$rounding));
  string scaleSyntax = [{
    `calibration` `=` custom<Option>($calibration)
    | `scale_rounding` `=` custom<Option>($scale_rounding)
  }];
  string syntax = scaleSyntax # "| `rounding` `=` custom<Option>($rounding)";
  code accessors = [{
    Recipe getRecipe() {
      return {getCalibration().value_or(getDefaultCalibration(getOperation())),
              getRounding(), getScaleRounding()};
    }
    /// Stores the options that aren't the defaults.
    void setRecipe(Recipe recipe) {
      if (recipe.calibration != getRecipe().calibration)
        setCalibration(recipe.calibration);
      if (recipe.rounding != getRounding())
        setRounding(recipe.rounding);
      if (recipe.scaleRounding != getScaleRounding())
        setScaleRounding(recipe.scaleRounding);
    }
  }];
}

// The options of attention, which its storage op has too.
def Qnt_Attention {
  dag options = (ins
      DefaultValuedOptionalAttr<BoolAttr, "false">:$causal,
      OptionalAttr<I64Attr>:$window, OptionalAttr<F32Attr>:$scale,
      OptionalAttr<F32Attr>:$softcap,
      DefaultValuedOptionalAttr<Qnt_UnseenAttr, "Unseen::Zeros">:$unseen);
}

#endif // QNT_DIALECT_IR_OPBASE_TD
