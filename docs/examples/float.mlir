func.func @layer(%x: tensor<8x512xf16>, %w: tensor<512x256xf16> {qnt.weight}) -> tensor<8x256xf32> {
  %zero = arith.constant dense<0.0> : tensor<8x256xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x512xf16>, tensor<512x256xf16>)
      outs(%zero : tensor<8x256xf32>) -> tensor<8x256xf32>
  %relu = arith.maximumf %y, %zero : tensor<8x256xf32>
  return %relu : tensor<8x256xf32>
}
