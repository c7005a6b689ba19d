// RUN: quant-opt %s --qnt-select-kernels="cpu=x86-64-v3 triple=x86_64-linux-gnu" --qnt-to-storage --canonicalize --cse | FileCheck %s

!x = tensor<?x64xf32>
!a = !qnt.tensor<?x64xf32, #qnt.scheme<int8>>
!w = !qnt.tensor<8x?xf32, #qnt.scheme<bitnet>>
!wide = !qnt.tensor<8x?xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = widened>>

// CHECK-LABEL: @round_trip
// CHECK: %[[Q:.*]]:2 = qnt.storage.quantize {{.*}} source(%arg0 : tensor<?x64xf32>) {{.*}} -> tensor<?x64xi8>, tensor<?x1xf32>
// CHECK: qnt.storage.decode {{.*}} source(%[[Q]]#0, %[[Q]]#1 :
// CHECK-NOT: !qnt.tensor
func.func @round_trip(%x: !x) -> !x {
  %a = qnt.quantize %x : (!x) -> !a
  %y = qnt.dequantize %a : (!a) -> !x
  return %y : !x
}

// CHECK-LABEL: @given_scales
// CHECK: qnt.host.require {{.*}} "qnt.quantize on line [[#@LINE+4]]: extent 0 of the scales must be"
// CHECK: %[[S:.*]] = qnt.storage.round_scales {{.*}} -> tensor<?x2xf16>
// CHECK: qnt.storage.encode {{.*}} source(%arg0 {{.*}} parameters(%[[S]] :
func.func @given_scales(%x: !x, %s: tensor<?x2xf32>) -> !qnt.tensor<?x64xf32, #qnt.scheme<int4>> {
  %q = qnt.quantize %x scales(%s) : (!x, tensor<?x2xf32>) -> !qnt.tensor<?x64xf32, #qnt.scheme<int4>>
  return %q : !qnt.tensor<?x64xf32, #qnt.scheme<int4>>
}

// CHECK-LABEL: @two_levels
// CHECK: %[[G:.*]] = qnt.storage.calibrate_global
// CHECK: qnt.storage.calibrate {{.*}} source(%arg0 {{.*}} global(%[[G]] :
func.func @two_levels(%x: !x) -> (tensor<?x4xf8E4M3FN>, tensor<f32>) {
  %s, %g = qnt.calibrate %x scheme(#qnt.scheme<nvfp4>) : (!x) -> (tensor<?x4xf8E4M3FN>, tensor<f32>)
  return %s, %g : tensor<?x4xf8E4M3FN>, tensor<f32>
}

// CHECK-LABEL: @scales_are_not_copied
// CHECK: %[[P:.*]]:2 = qnt.disassemble %arg0
// CHECK: %[[C:.*]] = qnt.storage.change_store {{.*}} codes(%[[P]]#0 :
// CHECK: qnt.assemble %[[C]] scales(%[[P]]#1)
func.func @scales_are_not_copied(%q: !wide) -> !w {
  %p = qnt.pack %q : (!wide) -> !w
  return %p : !w
}

// CHECK-LABEL: @activations_are_fused
// CHECK-NOT: qnt.storage
// CHECK: qnt.host.require {{.*}} K of the left side must be
// CHECK-NOT: qnt.storage
// CHECK: qnt.storage.matmul {{.*}} quantize_lhs, {{.*}} lhs(%arg0 :
func.func @activations_are_fused(%x: !x, %w: !w) -> tensor<?x8xf32> {
  %a = qnt.quantize %x : (!x) -> !a
  %y = qnt.ternary_matmul %a, %w transpose_rhs : (!a, !w) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
