// REQUIRES: numpy
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %python -c "import checkpoints as c, numpy as n; c.save('f16.safetensors', \
// RUN:   {'up.weight': n.eye(32, 64, dtype='f2'), 'norm': n.ones(64, 'f2')})"
// RUN: quant-translate f16.safetensors --quantize=int4 -o int4.safetensors
// RUN: quant-opt %s --qnt-bind-weights=file=int4.safetensors | FileCheck %s
// RUN: quant-opt %s --qnt-bind-weights=file=int4.safetensors --qnt-recognize \
// RUN:   | FileCheck %s --check-prefix=TUNED

// CHECK: func @layer(%{{.*}}: tensor<?x64xf32>,
// CHECK-SAME: %[[W:[^:]*]]: !qnt.tensor<32x64xf32, #qnt.scheme<value = q4f{{.*}} {qnt.weight = "up.weight"},
// CHECK-SAME: %[[NORM:[^:]*]]: tensor<64xf16> {qnt.weight = "norm"}, %{{.*}}: tensor<f32> {qnt.weight})
// CHECK-DAG: qnt.dequantize %[[W]] {{.*}} -> tensor<32x64xf32>
// CHECK-DAG: qnt.cast %[[NORM]] {{.*}} -> tensor<64xf32>

// TUNED: qnt.matmul %arg0, %arg1 transpose_rhs
func.func @layer(%x: tensor<?x64xf32>, %w: tensor<32x64xf32> {qnt.weight = "up.weight"},
                 %norm: tensor<?xf32> {qnt.weight = "norm"}, %other: tensor<f32> {qnt.weight})
    -> (tensor<?x32xf32>, tensor<?xf32>) {
  %y = qnt.matmul %x, %w transpose_rhs : (tensor<?x64xf32>, tensor<32x64xf32>) -> tensor<?x32xf32>
  return %y, %norm : tensor<?x32xf32>, tensor<?xf32>
}
