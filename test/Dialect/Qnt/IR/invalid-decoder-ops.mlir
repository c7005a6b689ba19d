// RUN: quant-opt %s --split-input-file --verify-diagnostics

func.func @f(%a0: tensor<2x8x32xf32>, %a1: tensor<2x8x32xf32>, %a2: tensor<2xi32>) {
  // expected-error @below {{axis 3 doesn't exist}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 3 : (tensor<2x8x32xf32>, tensor<2x8x32xf32>, tensor<2xi32>) -> tensor<2x8x32xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x8x32xf32>, %a1: tensor<2x9x32xf32>, %a2: tensor<2xi32>) {
  // expected-error @below {{or less along axis 1 [V11]}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 1 : (tensor<2x8x32xf32>, tensor<2x9x32xf32>, tensor<2xi32>) -> tensor<2x8x32xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x8x32xf32>, %a1: tensor<2x1x16xf32>, %a2: tensor<2xi32>) {
  // expected-error @below {{or less along axis 1 [V11]}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 1 : (tensor<2x8x32xf32>, tensor<2x1x16xf32>, tensor<2xi32>) -> tensor<2x8x32xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x8x32xf32>, %a1: tensor<2x8x32xf32>, %a2: tensor<3xi32>) {
  // expected-error @below {{at starts of shape [3]}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 1 : (tensor<2x8x32xf32>, tensor<2x8x32xf32>, tensor<3xi32>) -> tensor<2x8x32xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x8x32xf32>, %a1: tensor<2x8x32xf32>, %a2: tensor<2xi32>) {
  // expected-error @below {{expected rank 0, or one start for each entry}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 0 : (tensor<2x8x32xf32>, tensor<2x8x32xf32>, tensor<2xi32>) -> tensor<2x8x32xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x8x32xf32>, %a1: tensor<2x1x32xf16>, %a2: tensor<2xi32>) {
  // expected-error @below {{convert the rows first}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 1 : (tensor<2x8x32xf32>, tensor<2x1x32xf16>, tensor<2xi32>) -> tensor<2x8x32xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x8x32xf32>, %a1: tensor<2x8x32xf32>, %a2: tensor<2xi32>) {
  // expected-error @below {{expected a result of the target's type}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 1 : (tensor<2x8x32xf32>, tensor<2x8x32xf32>, tensor<2xi32>) -> tensor<?x8x32xf32>
  return
}

// -----

func.func @f(%a0: !qnt.tensor<2x8x32xf32, #qnt.scheme<value = q8s, level = block<[2, 32]>, scale = f32, store = native>>, %a1: tensor<2x8x32xf32>, %a2: tensor<2xi32>) {
  // expected-error @below {{span axis 1; give them an extent of 1 there, or use level tensor [V13]}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 1 : (!qnt.tensor<2x8x32xf32, #qnt.scheme<value = q8s, level = block<[2, 32]>, scale = f32, store = native>>, tensor<2x8x32xf32>, tensor<2xi32>) -> !qnt.tensor<2x8x32xf32, #qnt.scheme<value = q8s, level = block<[2, 32]>, scale = f32, store = native>>
  return
}

// -----

func.func @f(%a0: !qnt.tensor<2x8x32xf32, #qnt.scheme<value = q8s, level = block<[2, 1, 32]>, scale = f32, store = native>>, %a1: tensor<2x8x32xf32>, %a2: tensor<2xi32>) {
  // expected-error @below {{span axis 0}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 1 : (!qnt.tensor<2x8x32xf32, #qnt.scheme<value = q8s, level = block<[2, 1, 32]>, scale = f32, store = native>>, tensor<2x8x32xf32>, tensor<2xi32>) -> !qnt.tensor<2x8x32xf32, #qnt.scheme<value = q8s, level = block<[2, 1, 32]>, scale = f32, store = native>>
  return
}

// -----

func.func @f(%a0: !qnt.tensor<2x8x32xf32, #qnt.scheme<value = q8s, level = block<[32]>, scale = f32, store = packed_u32<-2>>>, %a1: tensor<2x8x32xf32>, %a2: tensor<2xi32>) {
  // expected-error @below {{the store packs axis 1; pack another axis [V13]}}
  %r = qnt.update %a0, %a1 at(%a2) axis = 1 : (!qnt.tensor<2x8x32xf32, #qnt.scheme<value = q8s, level = block<[32]>, scale = f32, store = packed_u32<-2>>>, tensor<2x8x32xf32>, tensor<2xi32>) -> !qnt.tensor<2x8x32xf32, #qnt.scheme<value = q8s, level = block<[32]>, scale = f32, store = packed_u32<-2>>>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x6x8xf32>) {
  // expected-error @below {{expected [B, H, T, D], [B, G, S, D] and [B, G, S, E] [V11]}}
  %r = qnt.attention %a0, %a1, %a2 : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x6x8xf32>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x8x32xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>) {
  // expected-error @below {{expected [B, H, T, D]}}
  %r = qnt.attention %a0, %a1, %a2 : (tensor<2x8x32xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x3x5x8xf32>, %a2: tensor<2x3x5x8xf32>) {
  // expected-error @below {{to divide H}}
  %r = qnt.attention %a0, %a1, %a2 : (tensor<2x4x3x8xf32>, tensor<2x3x5x8xf32>, tensor<2x3x5x8xf32>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>) {
  // expected-error @below {{expected a result of shape [2, 4, 3, 8]}}
  %r = qnt.attention %a0, %a1, %a2 : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>) -> tensor<2x2x5x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>, %a3: tensor<3x4xi1>) {
  // expected-error @below {{mask [3, 4]; expected lengths of [B] or of rank 0, a mask that broadcasts}}
  %r = qnt.attention %a0, %a1, %a2 mask(%a3) : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>, tensor<3x4xi1>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>, %a3: tensor<3xi64>) {
  // expected-error @below {{lengths [3]}}
  %r = qnt.attention %a0, %a1, %a2 lengths(%a3) : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>, tensor<3xi64>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>, %a3: tensor<2xf32>) {
  // expected-error @below {{sinks [2]}}
  %r = qnt.attention %a0, %a1, %a2 sinks(%a3) : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>, tensor<2xf32>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>, %a3: tensor<3x5xi32>) {
  // expected-error @below {{[V9]}}
  %r = qnt.attention %a0, %a1, %a2 mask(%a3) : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>, tensor<3x5xi32>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>) {
  // expected-error @below {{only with causal = true [V14]}}
  %r = qnt.attention %a0, %a1, %a2 window = 4 : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>) {
  // expected-error @below {{a window of 1 or more}}
  %r = qnt.attention %a0, %a1, %a2 causal = true window = 0 : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>) {
  // expected-error @below {{expected a finite scale [V14]}}
  %r = qnt.attention %a0, %a1, %a2 scale = 0x7F800000 : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>) -> tensor<2x4x3x8xf32>
  return
}

// -----

func.func @f(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x5x8xf32>, %a2: tensor<2x2x5x8xf32>) {
  // expected-error @below {{softcap above 0}}
  %r = qnt.attention %a0, %a1, %a2 softcap = 0.0 : (tensor<2x4x3x8xf32>, tensor<2x2x5x8xf32>, tensor<2x2x5x8xf32>) -> tensor<2x4x3x8xf32>
  return
}

// -----

// expected-error @below {{expected the number of one of the 1 results [V15]}}
func.func private @f(tensor<4xf32> {qnt.donate = 1}) -> tensor<4xf32>

// -----

// expected-error @below {{expected tensors of one type [V15]}}
func.func private @f(tensor<4xf32> {qnt.donate = 0}) -> tensor<?xf32>

// -----

// expected-error @below {{a weight never changes}}
func.func private @f(tensor<4xf32> {qnt.donate = 0, qnt.weight}) -> tensor<4xf32>

// -----

// expected-error @below {{result 0 lives in argument 0}}
func.func private @f(tensor<4xf32> {qnt.donate = 0}, tensor<4xf32> {qnt.donate = 0}) -> tensor<4xf32>
