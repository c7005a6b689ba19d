// RUN: quant-compile %s --target=cuda --emit=ptx -o - | FileCheck %s

// Buffers may be unaligned, and the usual case must still be vectors.
// CHECK-DAG: ld.global.{{v4.b32|v2.b64}}
// CHECK-DAG: st.global.{{v4.b32|v2.b64}}
!x = tensor<256x256xbf16>
!q = !qnt.tensor<256x256xf32, #qnt.scheme<mxfp8>>
func.func @quantize(%x: !x) -> !q {
  %q = qnt.quantize %x : (!x) -> !q
  return %q : !q
}
