//===- TMTensorOps.td - torch-mlir's extra ops --------------*- tablegen -*-===//

#ifndef QNT_LIB_DIALECT_TMTENSOR_TMTENSOROPS_TD
#define QNT_LIB_DIALECT_TMTENSOR_TMTENSOROPS_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def TMTensor_Dialect : Dialect {
  let name = "tm_tensor";
  let cppNamespace = "::mlir::qnt::tm_tensor";
  let summary = "Reads the ops that torch-mlir leaves beside `linalg`";
}

class TMTensor_Op<string mnemonic, string options, string body = "$body",
                  list<Trait> traits = [SingleBlock]>
    : Op<TMTensor_Dialect, mnemonic,
         traits # [AttrSizedOperandSegments, RecursiveMemoryEffects]> {
  dag tensors = (ins Variadic<AnyRankedTensor>:$inputs,
                     Variadic<AnyRankedTensor>:$outputs);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = !if(!empty(body), (region), (region SizedRegion<1>:$body));
  let assemblyFormat = options # [{
    (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    `outs` `(` $outputs `:` type($outputs) `)`
  }] # body # " `->` type($results)";
  let hasVerifier = 1;
}

def TMTensor_AttentionOp : TMTensor_Op<"attention", "attr-dict", "", []> {
  let arguments = tensors;
}

def TMTensor_ScanOp : TMTensor_Op<"scan", [{
    `dimension` `(` $dimension `)` `inclusive` `(` $inclusive `)` attr-dict }]> {
  let arguments = !con(tensors, (ins I64Attr:$dimension, BoolAttr:$inclusive));
}

def TMTensor_ScatterOp : TMTensor_Op<"scatter", [{
    attr-dict `unique_indices` `(` $unique_indices `)` }]> {
  let arguments = !con(tensors, (ins DenseI64ArrayAttr:$dimension_map,
                                     BoolAttr:$unique_indices));
}

def TMTensor_SortOp : TMTensor_Op<"sort", [{
    attr-dict `dimension` `(` $dimension `)` }]> {
  let arguments = !con(tensors, (ins I64Attr:$dimension));
}

def TMTensor_TopkOp : TMTensor_Op<"topk", [{
    attr-dict `dimension` `(` $dimension `)` }]> {
  let arguments = !con(tensors, (ins I64Attr:$dimension));
}

def TMTensor_YieldOp : Op<TMTensor_Dialect, "yield", [Pure, Terminator]> {
  let arguments = (ins AnyType:$value);
  let assemblyFormat = "attr-dict $value `:` type($value)";
}

#endif // QNT_LIB_DIALECT_TMTENSOR_TMTENSOROPS_TD
