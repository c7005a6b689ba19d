!w = !qnt.tensor<?x300xf32, #qnt.scheme<bitnet>>

func.func @prefill(%x: tensor<?x300xf32>, %f: tensor<?x300xf32> {qnt.weight = "w"}) -> tensor<?x?xf32> {
  %w = qnt.quantize %f : (tensor<?x300xf32>) -> !w
  %y = qnt.ternary_matmul %x, %w transpose_rhs : (tensor<?x300xf32>, !w) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

func.func @decode(%x: tensor<1x300xf32>, %f: tensor<?x300xf32> {qnt.weight = "w"}) -> tensor<1x?xf32> {
  %w = qnt.quantize %f : (tensor<?x300xf32>) -> !w
  %y = qnt.ternary_matmul %x, %w transpose_rhs : (tensor<1x300xf32>, !w) -> tensor<1x?xf32>
  return %y : tensor<1x?xf32>
}
