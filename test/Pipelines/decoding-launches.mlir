// RUN: quant-opt %s --qnt-to-nvvm=chip=sm_90a \
// RUN:   | FileCheck %s --implicit-check-not=gpu.launch_func

!x = tensor<1x256xbf16>
!a = !qnt.tensor<1x256xf32, #qnt.scheme<int8>>
!w = !qnt.tensor<256x256xf32, #qnt.scheme<int8>>

// Independent maps share a launch, and one that reads them doesn't.
// CHECK-LABEL: func.func @maps(
// CHECK: gpu.launch_func {{.*}}@qnt_kernel_merged
// CHECK: gpu.launch_func {{.*}}@qnt_kernel_elementwise
func.func @maps(%x: !x, %y: tensor<64xf32>) -> (!x, tensor<64xf32>, tensor<2x64xf32>) {
  %a = math.exp %x : !x
  %b = math.exp %y : tensor<64xf32>
  %empty = tensor.empty() : tensor<2x64xf32>
  %c = linalg.broadcast ins(%b : tensor<64xf32>) outs(%empty : tensor<2x64xf32>) dimensions = [0]
  %d = math.sqrt %c : tensor<2x64xf32>
  return %a, %b, %d : !x, tensor<64xf32>, tensor<2x64xf32>
}

// The blocks of a cluster join their pieces of the keys. The second launch has
// blocks only if the caches aren't aligned.
// CHECK-LABEL: func.func @attend(
// CHECK: gpu.launch_func {{.*}}@qnt_kernel_attention
// CHECK: gpu.launch_func {{.*}}@qnt_kernel_attention
!q = tensor<1x32x1x128xbf16>
!cache = tensor<1x8x4096x128xbf16>
func.func @attend(%q: !q, %k: !cache, %v: !cache) -> !q {
  %o = qnt.attention %q, %k, %v : (!q, !cache, !cache) -> !q
  return %o : !q
}

// One row is computed, quantized and multiplied in one launch.
// CHECK-LABEL: func.func @row(
// CHECK: gpu.launch_func {{.*}}@qnt_kernel_repack
// CHECK: gpu.launch_func {{.*}}@qnt_kernel_matmul_row
// CHECK-LABEL: func.func @row_prepack(
// CHECK: gpu.launch_func {{.*}}@qnt_kernel_repack
// CHECK-LABEL: func.func @row_prepacked(
// CHECK: gpu.launch_func {{.*}}@qnt_kernel_matmul_row
func.func @row(%x: !x, %w: !w {qnt.weight}) -> !x {
  %e = math.exp %x : !x
  %a = qnt.quantize %e : (!x) -> !a
  %y = qnt.matmul %a, %w transpose_rhs : (!a, !w) -> !x
  return %y : !x
}
