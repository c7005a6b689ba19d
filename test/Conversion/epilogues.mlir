// RUN: quant-opt %s --qnt-to-storage | FileCheck %s
// RUN: quant-opt %s --qnt-explain="cpu=x86-64-v3 triple=x86_64-linux-gnu" -o /dev/null 2>&1 | FileCheck %s --check-prefix=WHY

!w = !qnt.tensor<8x64xf32, #qnt.scheme<int4>>
!x = tensor<8x64xf32>
!y = tensor<8x8xf32>
#same = affine_map<(m, n) -> (m, n)>
#bias = {indexing_maps = [#same, affine_map<(m, n) -> (n)>, #same], iterator_types = ["parallel", "parallel"]}
#turned = {indexing_maps = [affine_map<(m, n) -> (n, m)>, #same], iterator_types = ["parallel", "parallel"]}

// CHECK-LABEL: @bias
// CHECK: qnt.storage.matmul
// CHECK: arith.addf
// CHECK-NEXT: qnt.storage.yield
// CHECK-NOT: linalg.generic
// WHY: remark: {{.*}}; epilogue fused
func.func @bias(%x: !x, %w: !w, %b: tensor<8xf32>, %init: !y) -> !y {
  %y = qnt.matmul %x, %w transpose_rhs : (!x, !w) -> !y
  %r = linalg.generic #bias ins(%y, %b : !y, tensor<8xf32>) outs(%init : !y) {
  ^bb0(%product: f32, %term: f32, %out: f32):
    %sum = arith.addf %product, %term : f32
    linalg.yield %sum : f32
  } -> !y
  return %r : !y
}

// CHECK-LABEL: @the_product_is_needed_too
// CHECK: qnt.storage.matmul
// CHECK-NOT: arith.addf
// CHECK: linalg.generic
// WHY: a kernel of its own: the product has another use
func.func @the_product_is_needed_too(%x: !x, %w: !w, %b: tensor<8xf32>, %init: !y) -> (!y, !y) {
  %y = qnt.matmul %x, %w transpose_rhs : (!x, !w) -> !y
  %r = linalg.generic #bias ins(%y, %b : !y, tensor<8xf32>) outs(%init : !y) {
  ^bb0(%product: f32, %term: f32, %out: f32):
    %sum = arith.addf %product, %term : f32
    linalg.yield %sum : f32
  } -> !y
  return %y, %r : !y, !y
}

// CHECK-LABEL: @another_order
// CHECK: qnt.storage.matmul
// CHECK-NOT: arith.negf
// CHECK: linalg.generic
// WHY: a kernel of its own: it reads the product in another order
func.func @another_order(%x: !x, %w: !w, %init: !y) -> !y {
  %y = qnt.matmul %x, %w transpose_rhs : (!x, !w) -> !y
  %r = linalg.generic #turned ins(%y : !y) outs(%init : !y) {
  ^bb0(%product: f32, %out: f32):
    %negated = arith.negf %product : f32
    linalg.yield %negated : f32
  } -> !y
  return %r : !y
}
