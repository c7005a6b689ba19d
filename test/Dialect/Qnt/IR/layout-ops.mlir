// RUN: quant-opt %s | quant-opt | FileCheck %s
// RUN: quant-opt %s --mlir-print-op-generic | quant-opt | FileCheck %s
// RUN: quant-opt %s --emit-bytecode | quant-opt | FileCheck %s

#int4 = #qnt.scheme<int4>
#each = #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>
!q = !qnt.tensor<8x64xf32, #int4>
!any = !qnt.tensor<8x?xf32, #int4>
!column = !qnt.tensor<64x8xf32, #qnt.scheme<value = q4f, level = block<[32, 1]>, scale = f16, store = packed_u32<-2>>>

// CHECK-LABEL: @layout
func.func @layout(%q: !q, %any: !any, %n: index, %rows: tensor<3xi32>, %each: tensor<8x3xi64>) {
  // CHECK-NEXT: qnt.reshape %arg0 :
  %0 = qnt.reshape %q : (!q) -> !qnt.tensor<16x32xf32, #int4>
  // CHECK-NEXT: qnt.reshape %arg1 sizes(%arg2) aligned :
  %1 = qnt.reshape %any sizes(%n) aligned : (!any, index) -> !qnt.tensor<?xf32, #int4>
  // CHECK-NEXT: qnt.expand %arg0 sizes(%arg2) :
  %2 = qnt.expand %q sizes(%n) : (!q, index) -> !qnt.tensor<?x8x64xf32, #int4>
  // CHECK-NEXT: qnt.permute %arg0 axes = [1, 0] :
  %3 = qnt.permute %q axes = [1, 0] : (!q) -> !column
  // CHECK-NEXT: qnt.flip %arg1 axes = [1] aligned :
  %4 = qnt.flip %any axes = [1] aligned : (!any) -> !any
  // CHECK-NEXT: qnt.slice %arg0 [7, %arg2] [8, 32] [-1, 1] aligned :
  %5 = qnt.slice %q [7, %n] [8, 32] [-1, 1] aligned : (!q, index) -> !qnt.tensor<8x32xf32, #int4>
  // CHECK-NEXT: qnt.select %arg0, %arg3 axis = 0 :
  %6 = qnt.select %q, %rows axis = 0 : (!q, tensor<3xi32>) -> !qnt.tensor<3x64xf32, #int4>
  // CHECK-NEXT: qnt.gather %arg0, %arg4 axis = 1 :
  %7 = qnt.gather %q, %each axis = 1 : (!q, tensor<8x3xi64>) -> !qnt.tensor<8x3xf32, #each>
  // CHECK-NEXT: qnt.concat %arg0, %arg1 axis = 1 :
  %8 = qnt.concat %q, %any axis = 1 : (!q, !any) -> !any
  // CHECK-NEXT: qnt.argmax %arg0 axis = 1 :
  %9 = qnt.argmax %q axis = 1 : (!q) -> tensor<8x1xi64>
  // CHECK-NEXT: qnt.argmin %arg0 axis = 0 :
  %10 = qnt.argmin %q axis = 0 : (!q) -> tensor<1x64xi32>
  return
}
