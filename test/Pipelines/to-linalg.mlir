// RUN: quant-opt %s --qnt-to-linalg -o %t
// RUN: grep -v cf.assert %t | FileCheck %s --implicit-check-not=qnt --implicit-check-not=llvm. --implicit-check-not=memref --implicit-check-not=bufferization

// Upstream's tools alone can run it.
// RUN: mlir-opt %t --one-shot-bufferize="bufferize-function-boundaries allow-return-allocs-from-loops" --convert-linalg-to-loops \
// RUN:   --convert-scf-to-cf --expand-strided-metadata --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=f32 | FileCheck %s --check-prefix=VALUE

// RUN: %preload mlir-opt %s --load-dialect-plugin=%build/lib/QntPlugin.so --load-pass-plugin=%build/lib/QntPlugin.so \
// RUN:   --pass-pipeline="builtin.module(qnt-to-linalg)" | diff - %t

!q = !qnt.tensor<?x20xf32, #qnt.scheme<nvfp4>>

// CHECK-LABEL: @flipped(
// CHECK-SAME: tensor<?x10xi8>, %{{.*}}: tensor<?x2xf8E4M3FN>, %{{.*}}: tensor<f32>, %{{.*}}: index, %{{.*}}: i1 {host.note})
// CHECK-SAME: -> (tensor<?x10xi8>, tensor<?x2xf8E4M3FN>, tensor<f32>, index)
// CHECK: scf.if
// CHECK: linalg.generic
func.func @flipped(%q: !q {qnt.weight}, %flips: i1 {host.note}) -> !q {
  %r = scf.if %flips -> !q {
    %f = qnt.flip %q axes = [0] : (!q) -> !q
    scf.yield %f : !q
  } else {
    scf.yield %q : !q
  }
  return %r : !q
}

// VALUE: 2.400000e+02
func.func @main() -> f32 {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %true = arith.constant true
  %six = arith.constant 6.0 : f32
  %w = qnt.fill %six sizes(%c3) : (f32, index) -> !q
  %f = call @flipped(%w, %true) : (!q, i1) -> !q
  %x = arith.constant dense<2.0> : tensor<1x20xf32>
  %y = qnt.matmul %x, %f transpose_rhs : (tensor<1x20xf32>, !q) -> tensor<1x3xf32>
  %v = tensor.extract %y[%c0, %c0] : tensor<1x3xf32>
  return %v : f32
}
