// RUN: quant-opt %s --qnt-import-upstream-quant -verify-diagnostics -o %t
// RUN: FileCheck %s --implicit-check-not=quant.uniform < %t
// RUN: quant-run %t --target=reference | FileCheck %s --check-prefix=VALUES
// RUN: quant-run %t | FileCheck %s --check-prefix=VALUES

!scalar = !quant.uniform<u8<2:200>:f32, 2.0:10>
!narrowed = tensor<?x!quant.uniform<i8<-5:10>:f32, 0.5>>

// CHECK: @there_and_back(%arg0: !qnt.tensor<f32, #qnt.scheme<value = u8
func.func private @there_and_back(%q: !scalar) -> f32 {
  %code = quant.scast %q : !scalar to i8
  %again = quant.scast %code : i8 to !scalar
  %x = quant.dcast %again : !scalar to f32
  return %x : f32
}

// CHECK: qnt.quantize {{.*}}value = q5f
func.func @main() -> (f32, f32, tensor<?xf32>) {
  // VALUES: 3.800000e+02
  %large = arith.constant 1000.0 : f32
  %a = quant.qcast %large : f32 to !scalar
  %greatest = call @there_and_back(%a) : (!scalar) -> f32

  // VALUES: -1.600000e+01
  %small = arith.constant -1000.0 : f32
  %b = quant.qcast %small : f32 to !scalar
  %least = call @there_and_back(%b) : (!scalar) -> f32

  // VALUES: -2.500000e+00, 1.500000e+00, 5.000000e+00
  %known = arith.constant dense<[-4.0, 1.4, 7.0]> : tensor<3xf32>
  %x = tensor.cast %known : tensor<3xf32> to tensor<?xf32>
  %q = quant.qcast %x : tensor<?xf32> to !narrowed
  %y = quant.dcast %q : !narrowed to tensor<?xf32>
  return %greatest, %least, %y : f32, f32, tensor<?xf32>
}
