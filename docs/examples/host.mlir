// A host's program with one op of ours. It prints 2048 four times.
!floats = tensor<4x2048xf32>
!int4 = !qnt.tensor<4x2048xf32, #qnt.scheme<int4>>

func.func private @printMemrefF32(tensor<*xf32>)

func.func @layer(%x: tensor<1x2048xf32>, %w: !floats {qnt.weight}) -> tensor<1x4xf32> {
  %q = qnt.quantize %w calibration = signed_max : (!floats) -> !int4
  %y = qnt.matmul %x, %q transpose_rhs : (tensor<1x2048xf32>, !int4) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}

func.func @main() {
  %x = arith.constant dense<1.0> : tensor<1x2048xf32>
  %w = arith.constant dense<1.0> : !floats
  %y = call @layer(%x, %w) : (tensor<1x2048xf32>, !floats) -> tensor<1x4xf32>
  %any = tensor.cast %y : tensor<1x4xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}
