// RUN: quant-opt %s | quant-opt | FileCheck %s
// RUN: quant-opt %s --emit-bytecode | quant-opt | FileCheck %s

// CHECK-LABEL: @presets
// CHECK-SAME: a = #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_u32>
// CHECK-SAME: b = #qnt.scheme<value = q8s, level = block<[*]>, scale = f32, store = native>
// CHECK-SAME: c = #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>
// CHECK-SAME: d = #qnt.scheme<value = e4m3, level = tensor, scale = f32, store = native>
// CHECK-SAME: e = #qnt.scheme<value = e2m1, level = block_tensor<[16], f32>, scale = ue4m3, store = packed_native>
// CHECK-SAME: f = #qnt.scheme<value = e2m1, level = block<[32]>, scale = ue8m0, store = packed_native>
// CHECK-SAME: g = #qnt.scheme<value = e2m3, level = block<[32]>, scale = ue8m0, store = packed_u32>
// CHECK-SAME: h = #qnt.scheme<value = e4m3, level = block<[32]>, scale = ue8m0, store = native>
// CHECK-SAME: i = #qnt.scheme<value = u4, level = block<[64]>, scale = f32, store = packed_u32, mode = lookup<[-1.000000e+00, -0.6961928, {{.*}}, 0.722956836, 1.000000e+00]>>
func.func private @presets() attributes {
  a = #qnt.scheme<bitnet>, b = #qnt.scheme<int8>, c = #qnt.scheme<int4>, d = #qnt.scheme<fp8>,
  e = #qnt.scheme<nvfp4>, f = #qnt.scheme<mxfp4>, g = #qnt.scheme<mxfp6>, h = #qnt.scheme<mxfp8>,
  i = #qnt.scheme<nf4>}

// Leading extents of 1, default fields and the order of fields make no difference.
// CHECK-LABEL: @one_spelling
func.func @one_spelling(%q: !qnt.tensor<64xf32, #qnt.scheme<int4>>) -> !qnt.tensor<64xf32,
    #qnt.scheme<mode = symmetric, store = packed_u32<-1>, scale = f16, level = block<[1, 32]>, value = q4f>> {
  return %q : !qnt.tensor<64xf32, #qnt.scheme<int4>>
}

// CHECK-LABEL: @shapes
// CHECK-SAME: !qnt.tensor<?x0x8xbf16, #qnt.scheme<value = u4, level = block<[128, 1]>, scale = f16, store = packed_u32<-2>, mode = zero_point>>
// CHECK-SAME: !qnt.tensor<f16, #qnt.scheme<value = e4m3,
func.func private @shapes(
  !qnt.tensor<?x0x8xbf16, #qnt.scheme<value = u4, level = block<[128, 1]>, scale = f16, store = packed_u32<-2>, mode = zero_point>>,
  !qnt.tensor<f16, #qnt.scheme<fp8>>)

// CHECK-LABEL: @beside_upstream
// CHECK-SAME: !quant.uniform<i8:f32, 2.000000e+00>
func.func private @beside_upstream(!quant.uniform<i8:f32, 2.0>, !qnt.tensor<4xf32, #qnt.scheme<int8>>)
