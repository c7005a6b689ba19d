// A BitNet linear layer: ternary weights, and activations quantized to int8.
!x = tensor<1x2560xf32>
!w = tensor<6912x2560xf32>
!y = tensor<1x6912xf32>
!int8 = !qnt.tensor<1x2560xf32, #qnt.scheme<int8>>
!trits = !qnt.tensor<6912x2560xf32,
    #qnt.scheme<value = q2s, level = tensor, scale = f32, store = widened>>
!packed = !qnt.tensor<6912x2560xf32, #qnt.scheme<bitnet>>

func.func @layer(%x: !x, %w: !w {qnt.weight}) -> !y {
  %t = qnt.quantize %w : (!w) -> !trits
  %p = qnt.pack %t : (!trits) -> !packed
  %a = qnt.quantize %x : (!x) -> !int8
  %y = qnt.ternary_matmul %a, %p transpose_rhs : (!int8, !packed) -> !y
  return %y : !y
}
