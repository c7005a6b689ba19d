// RUN: quant-opt %s --qnt-quantize-weights="scheme=q4_k_m report=false" | FileCheck %s --check-prefix=MIX
// RUN: quant-opt %s --qnt-quantize-weights="scheme=int4 rules=up_=int8,proj={value=q3f, level=block<[16]>, scale=f16, store=packed_bits} report=false" \
// RUN:   | FileCheck %s --check-prefix=RULES
// RUN: not quant-opt %s --qnt-quantize-weights="rules=dwon=int4" 2>&1 | FileCheck %s --check-prefix=TYPO

// TYPO: error: rule='dwon' matches no weight's name

// Rows of 96 are no whole super-blocks.
// MIX-DAG: qnt.quantize %arg1 calibration = search {{.*}}'layers.0.up_proj.weight'{{.*}}value = u4, level = super_block<[32], [256], f16>
// MIX-DAG: qnt.quantize {{.*}}'layers.0.down_proj.weight'{{.*}}value = q8s, level = block<[32]>
// RULES-DAG: qnt.quantize %arg1 {qnt.check_loss{{.*}}value = q8s, level = block<[*]>
// RULES-DAG: qnt.quantize %arg2 calibration = search {{.*}}value = q3f
func.func @f(%x: tensor<1x256xf32>,
             %up: tensor<96x256xf32> {qnt.weight = "layers.0.up_proj.weight"},
             %down: tensor<256x96xf32> {qnt.weight = "layers.0.down_proj.weight"}) -> tensor<1x256xf32> {
  %h = qnt.matmul %x, %up transpose_rhs : (tensor<1x256xf32>, tensor<96x256xf32>) -> tensor<1x96xf32>
  %y = qnt.matmul %h, %down transpose_rhs : (tensor<1x96xf32>, tensor<256x96xf32>) -> tensor<1x256xf32>
  return %y : tensor<1x256xf32>
}
