// RUN: quant-opt %s --qnt-explain="cpu=x86-64-v3 triple=x86_64-linux-gnu" -verify-diagnostics

!f = tensor<8x64xf32>
!q = !qnt.tensor<8x64xf32, #qnt.scheme<int4>>
!nv = !qnt.tensor<8x64xf32, #qnt.scheme<nvfp4>>
!fine = !qnt.tensor<8x32xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>

func.func @every_op_has_a_remark(%f: !f) {
  // expected-remark @below {{streaming kernel that reads the source 1 time}}
  %q = qnt.quantize %f : (!f) -> !q
  // expected-remark @below {{reads the source 2 times}}
  // expected-note @below {{finding the global scale is a pass of its own}}
  %nv = qnt.quantize %f : (!f) -> !nv
  // expected-remark @below {{moves whole units of codes, into level block<[32]>}}
  %0 = qnt.flip %q axes = [0] : (!q) -> !q
  // expected-remark @below {{unpacks and packs runs of codes}}
  // expected-note @below {{whole units can't move}}
  // expected-note @below {{level block<[28]> is exact too}}
  %1 = qnt.slice %q [0, 4] [8, 32] [1, 1] : (!q) -> !fine
  // expected-remark @below {{the only one for this op}}
  %2 = qnt.dequantize %q : (!q) -> !f
  return
}
