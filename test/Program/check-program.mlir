// RUN: quant-opt %s --qnt-check-program -split-input-file -verify-diagnostics

func.func @foreign(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{can't be compiled; expected qnt ops}}
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @recursive() {
  // expected-error @below {{can't be inlined}}
  call @recursive() : () -> ()
  return
}

// -----

// expected-error @below {{can't pass 'tensor<*xf32>' to or from @unranked}}
func.func @unranked(%x: tensor<*xf32>) {
  return
}

// -----

func.func @elided() {
  // expected-error @below {{resource 'gone' has no data}}
  %q = qnt.constant codes(dense_resource<gone> : tensor<1xi32>) scales(dense<1.0> : tensor<f32>)
      : () -> !qnt.tensor<4xf32, #qnt.scheme<bitnet>>
  return
}

// -----

// expected-error @below {{whose extents multiply to less than 2^53}}
func.func @too_large(%x: tensor<3x9223372036854775807xbf16>) {
  return
}

// -----

func.func @only_asserts(%flags: tensor<4xi1>) {
  // expected-error @below {{nothing uses a result of it}}
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%flags : tensor<4xi1>) {
  ^bb0(%flag: i1):
    cf.assert %flag, "set"
    linalg.yield
  }
  return
}
