//===- HostOps.td - Ops of the code that calls kernels -----*- tablegen -*-===//
//
// These carry no compatibility promise.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_DIALECT_HOST_HOSTOPS_TD
#define QNT_LIB_DIALECT_HOST_HOSTOPS_TD

include "qnt/Dialect/IR/OpBase.td"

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

//===----------------------------------------------------------------------===//
// Calls of the runtime
//===----------------------------------------------------------------------===//

def Qnt_RuntimeCallInterface : OpInterface<"RuntimeCallInterface"> {
  let cppNamespace = "::mlir::qnt";
  let description = [{
    Calls a function of Runtime/Internal.h with the context and the operands. If
    that fails, the function around the op returns its status.
  }];
  let methods = [InterfaceMethod<"", "::llvm::StringRef", "getCallee">];
}

// A call whose effects are only on the context may run before any kernel.
def Qnt_Context : Resource<"::mlir::qnt::ContextResource">;
defvar OnContext = MemoryEffects<[MemRead<Qnt_Context>, MemWrite<Qnt_Context>]>;
defvar OnBuffers = MemoryEffects<[MemRead, MemWrite]>;

defvar Address = Type<CPred<"::llvm::isa<::mlir::LLVM::LLVMPointerType>($_self)">,
                      "pointer">;
defvar Number = AnyTypeOf<[I64, Index]>;

class Qnt_RuntimeOp<string name, Trait effects, dag inputs, dag result = (outs)>
    : Qnt_Op<"host." # name, [effects, Qnt_RuntimeCallInterface]> {
  let summary = "Calls `qnt_rt_" # name # "`";
  let arguments = inputs;
  let results = result;
  let assemblyFormat = !if(!empty(inputs), "", "operands ") #
                       "attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration =
      "StringRef getCallee() { return \"qnt_rt_" # name # "\"; }";
}

def Qnt_HostThreadsOp
    : Qnt_RuntimeOp<"threads", NoMemoryEffect, (ins), (outs I64:$threads)>;
def Qnt_HostParallelOp : Qnt_RuntimeOp<"parallel", OnBuffers,
    (ins Address:$body, Address:$closure, Number:$tasks)>;
def Qnt_HostWorkspaceOp : Qnt_RuntimeOp<"workspace", OnContext,
    (ins Number:$memory, Number:$bytes), (outs Address:$workspace)>;
def Qnt_HostCopyOp : Qnt_RuntimeOp<"copy", OnBuffers,
    (ins Number:$memory, Address:$to, Address:$from, Number:$bytes)>;
def Qnt_HostReadOp : Qnt_RuntimeOp<"read", OnBuffers,
    (ins Number:$memory, Address:$buffer, Number:$index, Number:$bytes),
    (outs I64:$bits)>;
def Qnt_HostMarkOp : Qnt_RuntimeOp<"mark", OnBuffers,
    (ins Address:$label, Number:$bytes)>;
def Qnt_HostCheckOverlapOp : Qnt_RuntimeOp<"check_overlap", OnContext,
    (ins Number:$written, Number:$count, Variadic<AnyType>:$span_fields)>;
def Qnt_HostSetFloatModesOp : Qnt_RuntimeOp<"set_float_modes", OnContext, (ins)>;
def Qnt_HostFaultOp : Qnt_RuntimeOp<"fault", OnContext,
    (ins Number:$memory), (outs Address:$record)>;
def Qnt_HostRaiseFaultOp : Qnt_RuntimeOp<"raise_fault", OnBuffers, (ins)>;

def Qnt_HostPrepackedReserveOp : Qnt_RuntimeOp<"prepacked_reserve", OnContext,
    (ins Address:$prepacked, I64:$key, Number:$memory, Number:$bytes),
    (outs Address:$data)>;
def Qnt_HostPrepackedDataOp : Qnt_RuntimeOp<"prepacked_data", NoMemoryEffect,
    (ins Address:$prepacked, I64:$key), (outs Address:$data)>;
def Qnt_HostPrepackedSetExtentOp : Qnt_RuntimeOp<"prepacked_set_extent", OnContext,
    (ins Address:$prepacked, I64:$key, Number:$extent)>;
def Qnt_HostPrepackedExtentOp : Qnt_RuntimeOp<"prepacked_extent", NoMemoryEffect,
    (ins Address:$prepacked, I64:$key), (outs Number:$extent)>;

def Qnt_HostCallPartOp : Qnt_Op<"host.call_part", [OnBuffers,
                                                   Qnt_RuntimeCallInterface]> {
  let summary = "Calls a function that `qnt-split-entries` cut out of this one";
  let arguments = (ins FlatSymbolRefAttr:$callee, Address:$frame);
  let assemblyFormat = "$callee `(` $frame `)` attr-dict `:` type($frame)";
}

def Qnt_HostCallExtentOp : Qnt_Op<"host.call_extent", [NoMemoryEffect]> {
  let summary = "Asks a user's C function for an extent of a result";
  let arguments = (ins StrAttr:$callee, Variadic<Index>:$sizes);
  let results = (outs Index:$result);
  let assemblyFormat = "$callee `(` $sizes `)` attr-dict";
}
def Qnt_HostNcclAllReduceOp : Qnt_RuntimeOp<"nccl_all_reduce", OnBuffers,
    (ins Address:$from, Address:$to, Number:$count, Number:$element,
         Number:$reduction)>;
def Qnt_HostStreamOp : Qnt_RuntimeOp<"stream", OnContext,
    (ins Number:$memory), (outs Address:$stream)>;

def Qnt_HostCudaFindOp : Qnt_RuntimeOp<"cuda_find", OnContext,
    (ins Address:$image, Number:$symbol), (outs Address:$handle)>;
def Qnt_HostCudaMultiprocessorsOp
    : Qnt_RuntimeOp<"cuda_multiprocessors", OnContext, (ins), (outs I64:$count)>;
def Qnt_HostCudaMapOp : Qnt_RuntimeOp<"cuda_map", OnBuffers,
    (ins Address:$map, Address:$data, I64:$element_bytes, I64:$length,
         I64:$stride, I64:$lines, I64:$tile_length, I64:$tile_lines,
         I64:$is_swizzled)>;
def Qnt_HostCudaLaunchOp : Qnt_RuntimeOp<"cuda_launch", OnBuffers,
    (ins Address:$kernel, Number:$blocks, Number:$threads, Number:$shared_bytes,
         Number:$is_dependent, Address:$kernel_arguments)>;

#endif // QNT_LIB_DIALECT_HOST_HOSTOPS_TD
