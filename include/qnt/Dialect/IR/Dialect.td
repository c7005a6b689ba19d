//===- Dialect.td - The qnt dialect ------------------------*- tablegen -*-===//

#ifndef QNT_DIALECT_IR_DIALECT_TD
#define QNT_DIALECT_IR_DIALECT_TD

include "mlir/IR/OpBase.td"

def Qnt_Dialect : Dialect {
  let name = "qnt";
  let cppNamespace = "::mlir::qnt";
  let summary = "Quantized tensors";
  let description = [{
    `qnt` models low-bit tensors. A scheme in the type says how values are
    coded, scaled and stored. The scales themselves are SSA data.
  }];

  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let hasCanonicalizer = 1;
  let hasConstantMaterializer = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let hasOperationAttrVerify = 1;

  let extraClassDeclaration = [{
    /// On an argument that is the same in every call. A string names it.
    static constexpr StringLiteral weightAttrName = "qnt.weight";
    /// On an argument: the number of the result that lives in its buffers.
    static constexpr StringLiteral donateAttrName = "qnt.donate";
    /// On an argument or a result: what generated headers call it.
    static constexpr StringLiteral nameAttrName = "qnt.name";
    /// On a weight that is one rank's share: the axis that it was cut along.
    static constexpr StringLiteral shareAttrName = "qnt.share";
    /// On a module: a dictionary of a checkpoint's metadata.
    static constexpr StringLiteral metadataAttrName = "qnt.metadata";
    /// Internal: the fingerprint of a prepacked argument or result. On a
    /// function, whether it "writes" or "reads" prepacked weights.
    static constexpr StringLiteral prepackedAttrName = "qnt.prepacked";
    /// On a module: a `#qnt.target`.
    static constexpr StringLiteral targetAttrName = "qnt.target";
    /// On a `qnt.quantize` whose loss is checked when it runs: what the error
    /// calls its source.
    static constexpr StringLiteral checkLossAttrName = "qnt.check_loss";
    /// Internal: the plan of a matmul.
    static constexpr StringLiteral planAttrName = "qnt.plan";
    /// Internal: on a function that takes a context and raw buffers. It is
    /// "workspace" on the one that gives the workspace's size.
    static constexpr StringLiteral entryAttrName = "qnt.entry";
    /// Internal: on such a function's arguments that sizes may depend on.
    static constexpr StringLiteral sizingAttrName = "qnt.sizing";
    /// Internal: on a `tensor.extract` that gives zero outside its tensor.
    static constexpr StringLiteral lenientAttrName = "qnt.lenient";

  private:
    void registerAttributes();
    void registerTypes();
    void registerHostOps();
    void registerStorageOps();
    void registerBytecodeInterface();

  public:
  }];
}

class Qnt_Op<string mnemonic, list<Trait> traits = []>
    : Op<Qnt_Dialect, mnemonic, traits>;

#endif // QNT_DIALECT_IR_DIALECT_TD
