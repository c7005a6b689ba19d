//===- Enums.td - The vocabulary of schemes ----------------*- tablegen -*-===//
//
// Bytecode holds these numbers. Append cases, never insert.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_FORMAT_ENUMS_TD
#define QNT_FORMAT_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class Qnt_Enum<string name, string summary, list<EnumCase> cases>
    : I32Enum<name, summary, cases> {
  let cppNamespace = "::mlir::qnt";
}

def Qnt_ValueKind : Qnt_Enum<"ValueKind", "value", [
  I32EnumCase<"Q8F", 0, "q8f">,
  I32EnumCase<"E5M2", 1, "e5m2">,
  I32EnumCase<"E4M3", 2, "e4m3">,
  I32EnumCase<"Q4F", 3, "q4f">,
  I32EnumCase<"E2M1", 4, "e2m1">,
  I32EnumCase<"Q2F", 5, "q2f">,
  I32EnumCase<"Q8S", 6, "q8s">,
  I32EnumCase<"Q4S", 7, "q4s">,
  I32EnumCase<"Q2S", 8, "q2s">,
  I32EnumCase<"E2M3", 9, "e2m3">,
  I32EnumCase<"E3M2", 10, "e3m2">,
  I32EnumCase<"U8", 11, "u8">,
  I32EnumCase<"U4", 12, "u4">,
  I32EnumCase<"U2", 13, "u2">,
  I32EnumCase<"U1", 14, "u1">,
  I32EnumCase<"Q3F", 15, "q3f">,
  I32EnumCase<"Q5F", 16, "q5f">,
  I32EnumCase<"Q6F", 17, "q6f">,
  I32EnumCase<"U3", 18, "u3">,
  I32EnumCase<"U5", 19, "u5">,
  I32EnumCase<"U6", 20, "u6">]>;

def Qnt_LevelKind : Qnt_Enum<"LevelKind", "level", [
  I32EnumCase<"Tensor", 0, "tensor">,
  I32EnumCase<"Block", 1, "block">,
  I32EnumCase<"BlockTensor", 2, "block_tensor">,
  I32EnumCase<"SuperBlock", 3, "super_block">]>;

def Qnt_ScaleKind : Qnt_Enum<"ScaleKind", "scale type", [
  I32EnumCase<"F32", 0, "f32">,
  I32EnumCase<"F16", 1, "f16">,
  I32EnumCase<"BF16", 2, "bf16">,
  I32EnumCase<"UE8M0", 3, "ue8m0">,
  I32EnumCase<"UE4M3", 4, "ue4m3">,
  I32EnumCase<"U4", 5, "u4">,
  I32EnumCase<"U6", 6, "u6">,
  I32EnumCase<"U8", 7, "u8">,
  I32EnumCase<"Q6F", 8, "q6f">,
  I32EnumCase<"Q8F", 9, "q8f">]>;

def Qnt_StoreKind : Qnt_Enum<"StoreKind", "store", [
  I32EnumCase<"Native", 0, "native">,
  I32EnumCase<"PackedNative", 1, "packed_native">,
  I32EnumCase<"PackedU32", 2, "packed_u32">,
  I32EnumCase<"Widened", 3, "widened">,
  I32EnumCase<"PackedBase3", 4, "packed_base3">,
  I32EnumCase<"PackedBits", 5, "packed_bits">]>;

def Qnt_ModeKind : Qnt_Enum<"ModeKind", "mode", [
  I32EnumCase<"Symmetric", 0, "symmetric">,
  I32EnumCase<"Lookup", 1, "lookup">,
  I32EnumCase<"ZeroPoint", 2, "zero_point">,
  I32EnumCase<"Offset", 3, "offset">]>;

def Qnt_Calibration : Qnt_Enum<"Calibration", "calibration", [
  I32EnumCase<"MinMax", 0, "min_max">,
  I32EnumCase<"AbsMean", 1, "abs_mean">,
  I32EnumCase<"MxFloor", 2, "mx_floor">,
  I32EnumCase<"Ternary", 3, "ternary">,
  I32EnumCase<"SignedMax", 4, "signed_max">,
  I32EnumCase<"Search", 5, "search">]>;

def Qnt_Rounding : Qnt_Enum<"Rounding", "rounding of codes", [
  I32EnumCase<"NearestEven", 0, "nearest_even">,
  I32EnumCase<"NearestAway", 1, "nearest_away">,
  I32EnumCase<"NearestTowardZero", 2, "nearest_toward_zero">]>;

def Qnt_ScaleRounding : Qnt_Enum<"ScaleRounding", "rounding of scales", [
  I32EnumCase<"Up", 0, "up">,
  I32EnumCase<"Nearest", 1, "nearest">]>;

def Qnt_Unseen : Qnt_Enum<"Unseen", "result of a query that sees no key", [
  I32EnumCase<"Zeros", 0, "zeros">,
  I32EnumCase<"Nan", 1, "nan">,
  I32EnumCase<"Mean", 2, "mean">]>;

def Qnt_MoveKind : Qnt_Enum<"MoveKind", "layout op", [
  I32EnumCase<"Reshape", 0, "reshape">,
  I32EnumCase<"Expand", 1, "expand">,
  I32EnumCase<"Permute", 2, "permute">,
  I32EnumCase<"Flip", 3, "flip">,
  I32EnumCase<"Slice", 4, "slice">,
  I32EnumCase<"Select", 5, "select">,
  I32EnumCase<"Gather", 6, "gather">,
  I32EnumCase<"Concat", 7, "concat">]>;

def Qnt_PanelForm : Qnt_Enum<"PanelForm", "arrangement of a panel's word", [
  I32EnumCase<"Words", 0, "words">,
  I32EnumCase<"Bytes", 1, "bytes">,
  I32EnumCase<"Base3", 2, "base3">]>;

#endif // QNT_FORMAT_ENUMS_TD
