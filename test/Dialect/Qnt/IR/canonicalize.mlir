// RUN: quant-opt %s --canonicalize | FileCheck %s

!x = tensor<8x64xf32>
!wide = !qnt.tensor<8x64xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = widened>>
!packed = !qnt.tensor<8x64xf32, #qnt.scheme<bitnet>>
!open = !qnt.tensor<8x?xf32, #qnt.scheme<bitnet>>

// CHECK-LABEL: @quantize_then_pack
// CHECK-NEXT: qnt.quantize %arg0 calibration = abs_mean : {{.*}} store = packed_u32
// CHECK-NEXT: return
func.func @quantize_then_pack(%x: !x) -> !packed {
  %q = qnt.quantize %x calibration = abs_mean : (!x) -> !wide
  %p = qnt.pack %q : (!wide) -> !packed
  return %p : !packed
}

// CHECK-LABEL: @unpacked_codes_are_needed
// CHECK: qnt.pack
func.func @unpacked_codes_are_needed(%x: !x) -> (!wide, !packed) {
  %q = qnt.quantize %x : (!x) -> !wide
  %p = qnt.pack %q : (!wide) -> !packed
  return %q, %p : !wide, !packed
}

// CHECK-LABEL: @pack_then_unpack
// CHECK-NEXT: return %arg0
func.func @pack_then_unpack(%q: !wide) -> !wide {
  %p = qnt.pack %q : (!wide) -> !packed
  %u = qnt.unpack %p : (!packed) -> !wide
  return %u : !wide
}

// CHECK-LABEL: @padding_may_need_clearing
// CHECK-NEXT: qnt.pack %arg0
func.func @padding_may_need_clearing(%q: !open) -> !open {
  %p = qnt.pack %q : (!open) -> !open
  return %p : !open
}

// CHECK-LABEL: @assemble_then_disassemble
// CHECK-NEXT: return %arg0, %arg1
func.func @assemble_then_disassemble(%c: tensor<8x4xi32>, %s: tensor<f32>) -> (tensor<8x4xi32>, tensor<f32>) {
  %q = qnt.assemble %c scales(%s) : (tensor<8x4xi32>, tensor<f32>) -> !packed
  %r:2 = qnt.disassemble %q : (!packed) -> (tensor<8x4xi32>, tensor<f32>)
  return %r#0, %r#1 : tensor<8x4xi32>, tensor<f32>
}

// CHECK-LABEL: @dims
// CHECK: %[[ROWS:.*]] = arith.constant 8 : index
// CHECK: %[[DEPTH:.*]] = qnt.dim %arg0 axis = 1
// CHECK: return %[[ROWS]], %[[DEPTH]]
func.func @dims(%q: !open) -> (index, index) {
  %n = qnt.dim %q axis = 0 : (!open) -> index
  %k = qnt.dim %q axis = 1 : (!open) -> index
  return %n, %k : index, index
}

// CHECK-LABEL: @quantizing_loses_bits
// CHECK: qnt.quantize
// CHECK: qnt.dequantize
func.func @quantizing_loses_bits(%x: !x) -> !x {
  %q = qnt.quantize %x : (!x) -> !packed
  %y = qnt.dequantize %q : (!packed) -> !x
  return %y : !x
}
