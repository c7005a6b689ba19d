func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.addf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @scalars(%a: f32, %b: f32) -> (f32, f32) {
  %sum = arith.addf %a, %a : f32
  %product = arith.mulf %a, %b : f32
  return %sum, %product : f32, f32
}
