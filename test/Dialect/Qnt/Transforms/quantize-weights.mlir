// RUN: quant-opt %s --qnt-quantize-weights="scheme=int4 min-size=64 skip=head" -verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// RUN: quant-opt %t --qnt-quantize-activations | FileCheck %s --check-prefix=BOTH
// RUN: quant-opt %s --qnt-quantize-weights="scheme={value=q2s, level=block<[*]>, scale=f16, store=packed_u32} rounding=nearest_away report=false" \
// RUN:   | FileCheck %s --check-prefix=WHOLE
// RUN: not quant-opt %s --qnt-quantize-weights=scheme=int3 2>&1 | FileCheck %s --check-prefix=SCHEME
// RUN: not quant-opt %s --qnt-quantize-weights=calibration=best 2>&1 | FileCheck %s --check-prefix=RECIPE
// RUN: not quant-opt %s --qnt-quantize-weights='skip=a[b]*+(c)??*' 2>&1 | FileCheck %s --check-prefix=SKIP
// RUN: not quant-opt %s --qnt-quantize-weights=skip=lm_haed 2>&1 | FileCheck %s --check-prefix=TYPO
// RUN: not quant-opt %s --qnt-quantize-weights=min-size=9999 2>&1 | FileCheck %s --check-prefix=NONE

// TYPO: error: skip=lm_haed matches the name of no weight
// NONE: error: nothing was quantized
// SCHEME: error: can't use the scheme 'int3'
// RECIPE: error: unknown calibration 'best'; expected one of min_max, abs_mean, mx_floor, ternary, signed_max, search
// SKIP: error: skip is no regular expression

!x = tensor<2x32xf32>

// expected-remark @below {{quantized the weights of 3 matmuls, and left 3}}
module {
// CHECK-LABEL: @layers
// CHECK: %[[T:.*]] = qnt.permute %arg1
// CHECK: %[[W:.*]] = qnt.quantize %[[T]] calibration = search {qnt.check_loss = "'wq' [32, 32]"} : {{.*}} #qnt.scheme<value = q4f
// CHECK-NOT: arith.constant dense<7.5
// CHECK: %[[C:.*]] = qnt.constant
// CHECK: qnt.matmul %arg0, %[[W]] transpose_rhs {host.note}
// CHECK: qnt.matmul %arg0, %[[W]] transpose_rhs
// CHECK: qnt.matmul %arg0, %[[C]] transpose_rhs
// CHECK-COUNT-3: linalg.matmul
// BOTH: %[[A:.*]] = qnt.quantize %arg0 : {{.*}}value = q8s, level = block<[32]>
// BOTH-COUNT-3: qnt.matmul %[[A]],
// WHOLE: qnt.quantize %{{[^ ]*}} rounding = nearest_away {{.*}}value = q2s
func.func @layers(%x: !x, %w: tensor<32x32xf32> {qnt.weight = "wq"}, %head: tensor<32x32xf32> {qnt.weight = "lm_head"},
                  %other: tensor<32x32xf32>, %small: tensor<32x1xf32> {qnt.weight}, %y: tensor<2x1xf32>)
    -> (!x, !x, tensor<32x2xf32>, !x, !x, tensor<2x1xf32>) {
  %c = arith.constant dense<7.5> : tensor<32x32xf32>
  %zero = arith.constant dense<0.0> : !x
  %zeros = arith.constant dense<0.0> : tensor<32x2xf32>
  // expected-remark @below {{quantized 'wq' [32, 32] at load}}
  %a = linalg.matmul {host.note} ins(%x, %w : !x, tensor<32x32xf32>) outs(%zero : !x) -> !x
  %b = linalg.matmul ins(%x, %w : !x, tensor<32x32xf32>) outs(%x : !x) -> !x
  // expected-remark @below {{quantized weights [32, 32] with a relative error of 0.00%}}
  %d = linalg.contract indexing_maps = [affine_map<(n, m, k) -> (n, k)>, affine_map<(n, m, k) -> (m, k)>,
                                        affine_map<(n, m, k) -> (n, m)>]
      ins(%c, %x : tensor<32x32xf32>, !x) outs(%zeros : tensor<32x2xf32>) -> tensor<32x2xf32>
  // expected-remark @below {{left 'lm_head' [32, 32]: the name matches skip}}
  %e = linalg.matmul ins(%x, %head : !x, tensor<32x32xf32>) outs(%zero : !x) -> !x
  // expected-remark @below {{left a matmul: neither side is a constant}}
  %f = linalg.matmul ins(%x, %other : !x, tensor<32x32xf32>) outs(%zero : !x) -> !x
  // expected-remark @below {{left weights [32, 1]: it is under min-size}}
  %g = linalg.matmul ins(%x, %small : !x, tensor<32x1xf32>) outs(%y : tensor<2x1xf32>) -> tensor<2x1xf32>
  return %a, %b, %d, %e, %f, %g : !x, !x, tensor<32x2xf32>, !x, !x, tensor<2x1xf32>
}
}
