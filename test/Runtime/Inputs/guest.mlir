func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.addf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @scalars(%a: f32, %b: f32) -> (f32, f32) {
  %sum = arith.addf %a, %a : f32
  %product = arith.mulf %a, %b : f32
  return %sum, %product : f32, f32
}

!view = memref<?xf32, strided<[?], offset: ?>>
func.func @views(%a: !view, %b: !view, %x: tensor<2xf32>) -> tensor<2xf32> {
  %one = arith.constant 1.0 : f32
  %two = arith.constant 2.0 : f32
  qnt.fill %one into %a : (f32, !view) -> ()
  qnt.fill %two into %b : (f32, !view) -> ()
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
