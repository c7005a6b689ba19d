// RUN: quant-opt %s --qnt-import-upstream-quant -verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// RUN: quant-run %t --target=reference | FileCheck %s --check-prefix=VALUES
// RUN: quant-run %t | FileCheck %s --check-prefix=VALUES

!whole = tensor<4x!quant.uniform<i8:f32, 1.0>>
!axis = tensor<2x2x!quant.uniform<u8:f32:1, {0.5:10, 2.0:20}>>
!blocks = tensor<2x4x!quant.uniform<i8<-7:7>:f32:{0:1, 1:2}, {{1.0, 2.0}, {4.0, 8.0}}>>
!wide = tensor<4x!quant.uniform<i16:f32, 1.0>>
!used = tensor<4x!quant.uniform<i8:f32, 3.0>>

// CHECK-LABEL: @codes(%arg0: !qnt.tensor<4xf32, #qnt.scheme<value = q8f, level = tensor, scale = f32, store = native>>)
// CHECK-NEXT: qnt.disassemble
func.func private @codes(%q: !whole) -> tensor<4xi8> {
  %c = quant.scast %q : !whole to tensor<4xi8>
  return %c : tensor<4xi8>
}

// CHECK-LABEL: @main
// CHECK: value = u8, level = block<[*, 1]>, scale = f32, store = native, mode = zero_point
// CHECK: qnt.assemble {{.*}}value = q4s, level = block<[2]>, scale = f32, store = widened
// CHECK-NOT: quant.
func.func @main() -> (tensor<4xi8>, tensor<2x2xf32>, tensor<2x4xf32>) {
  // VALUES: 3, 127, -3, -128
  %x = arith.constant dense<[2.7, 200.0, -2.7, -200.0]> : tensor<4xf32>
  %q = quant.qcast %x : tensor<4xf32> to !whole
  %c = call @codes(%q) : (!whole) -> tensor<4xi8>

  // VALUES: [-5.000000e+00, -8.000000e+00], [1.500000e+00, 4.700000e+02]
  %y = arith.constant dense<[[-9.0, -9.0], [1.3, 1000.0]]> : tensor<2x2xf32>
  %r = quant.qcast %y : tensor<2x2xf32> to !axis
  %d = quant.dcast %r : !axis to tensor<2x2xf32>

  // VALUES: [-3.000000e+00, -3.000000e+00, -6.000000e+00, -6.000000e+00], [-1.200000e+01, -1.200000e+01, -2.400000e+01, -2.400000e+01]
  %codes = arith.constant dense<-3> : tensor<2x4xi8>
  %s = quant.scast %codes : tensor<2x4xi8> to !blocks
  %e = quant.dcast %s : !blocks to tensor<2x4xf32>
  return %c, %d, %e : tensor<4xi8>, tensor<2x2xf32>, tensor<2x4xf32>
}

// CHECK-LABEL: @left_alone
// CHECK-SAME: !quant.uniform<i16:f32
// CHECK: quant.dcast
// expected-remark @below {{as it is, because no value type has the range -32768 to 32767}}
func.func @left_alone(%a: !wide, %b: !used) -> tensor<4xf32> {
  %x = quant.dcast %a : !wide to tensor<4xf32>
  // expected-remark @below {{because tensor.concat uses it}}
  %y = tensor.concat dim(0) %b : (!used) -> !used
  return %x : tensor<4xf32>
}
