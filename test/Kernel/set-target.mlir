// RUN: quant-opt %s --qnt-set-target | FileCheck %s --check-prefix=KEPT
// RUN: quant-opt %s --qnt-set-target=chip=sm_90a | FileCheck %s --check-prefix=GPU
// RUN: quant-opt %s --qnt-select-kernels | FileCheck %s --check-prefix=READ
// RUN: not quant-opt %s --qnt-set-target=chip=sm_1 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// KEPT: qnt.target = #qnt.target<cpu = "znver4", triple = "x86_64-linux-gnu">
// GPU: qnt.target = #qnt.target<triple = "x86_64-linux-gnu", chip = "sm_90a">
// READ: <family = "dot", rows = 8, columns = 32,
// UNKNOWN: error: {{.*}}sm_1

!a = !qnt.tensor<?x256xf32, #qnt.scheme<int8>>
!w = !qnt.tensor<64x256xf32, #qnt.scheme<int4>>

module attributes {qnt.target = #qnt.target<cpu = "znver4", triple = "x86_64-linux-gnu">} {
  func.func @f(%a: !a, %w: !w {qnt.weight}) -> tensor<?x64xf32> {
    %y = qnt.matmul %a, %w transpose_rhs : (!a, !w) -> tensor<?x64xf32>
    return %y : tensor<?x64xf32>
  }
}
