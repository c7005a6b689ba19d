// RUN: quant-opt %s --qnt-widen-reductions | FileCheck %s

// CHECK-LABEL: @dot
// CHECK: arith.extf %{{.*}} : f16 to f32
// CHECK: iterator_types = ["reduction"]{{.*}} outs(%{{.*}} : tensor<f32>)
// CHECK: %[[PRODUCT:.*]] = arith.mulf %{{.*}} : f32
// CHECK-NEXT: arith.addf %{{.*}}, %[[PRODUCT]] : f32
// CHECK: arith.truncf %{{.*}} : f32 to f16
func.func @dot(%x: tensor<?xf16>, %start: tensor<f16>) -> tensor<f16> {
  %y = linalg.dot ins(%x, %x : tensor<?xf16>, tensor<?xf16>)
      outs(%start : tensor<f16>) -> tensor<f16>
  return %y : tensor<f16>
}

// CHECK-LABEL: @terms_keep_their_type
// CHECK: %[[TERM:.*]] = math.exp %{{.*}} : bf16
// CHECK-NEXT: %[[WIDE:.*]] = arith.extf %[[TERM]]
// CHECK-NEXT: arith.addf %[[WIDE]], %{{.*}} : f32
func.func @terms_keep_their_type(%x: tensor<8xbf16>, %start: tensor<bf16>) -> tensor<bf16> {
  %y = linalg.reduce ins(%x : tensor<8xbf16>) outs(%start : tensor<bf16>) dimensions = [0]
      (%v: bf16, %sum: bf16) {
    %term = math.exp %v : bf16
    %next = arith.addf %term, %sum : bf16
    linalg.yield %next : bf16
  }
  return %y : tensor<bf16>
}

// CHECK-LABEL: @maximum
// CHECK-NOT: f32
func.func @maximum(%x: tensor<8xf16>, %start: tensor<f16>) -> tensor<f16> {
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<8xf16>)
      outs(%start : tensor<f16>) dimensions = [0]
  return %y : tensor<f16>
}

// CHECK-LABEL: @bits
// CHECK-NOT: f32
func.func @bits(%x: tensor<8xi16>, %start: tensor<f16>) -> tensor<f16> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
      iterator_types = ["reduction"]} ins(%x : tensor<8xi16>) outs(%start : tensor<f16>) {
  ^bb0(%v: i16, %sofar: f16):
    %bits = arith.bitcast %sofar : f16 to i16
    %mixed = arith.xori %bits, %v : i16
    %next = arith.bitcast %mixed : i16 to f16
    linalg.yield %next : f16
  } -> tensor<f16>
  return %y : tensor<f16>
}
