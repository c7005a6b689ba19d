// RUN: quant-opt %s -split-input-file -verify-diagnostics

func.func @f(%a: tensor<4x32xf32>) {
  // expected-error @below {{calibration abs_mean finds a magnitude, but mode zero_point needs both ends of a range; use min_max}}
  %r = qnt.quantize %a calibration = abs_mean : (tensor<4x32xf32>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<value = u8, level = tensor, scale = f32, store = native, mode = zero_point>>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>) {
  // expected-error @below {{but the scale type is f32; use ue8m0, or min_max [V8]}}
  %r = qnt.calibrate %a scheme(#qnt.scheme<int8>) calibration = mx_floor : (tensor<4x32xf32>) -> (tensor<4x1xf32>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>) {
  // expected-error @below {{needs a scheme}}
  %r = qnt.calibrate %a : (tensor<4x32xf32>) -> (tensor<f32>)
  return
}

// -----

func.func @f(%a: tensor<f32>) {
  // expected-error @below {{rank 0 has no axis to pack}}
  %r = qnt.calibrate %a scheme(#qnt.scheme<bitnet>) : (tensor<f32>) -> (tensor<f32>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>) {
  // expected-error @below {{expected 2 storage tensors (scales, global), but got 1 [V11]}}
  %r = qnt.calibrate %a scheme(#qnt.scheme<nvfp4>) : (tensor<4x32xf32>) -> (tensor<4x2xf8E4M3FN>)
  return
}

// -----

func.func @f(%a: tensor<4x32xi32>) {
  // expected-error @below {{use f32, f16 or bf16 [V9]}}
  %r = qnt.quantize %a : (tensor<4x32xi32>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>)
  return
}

// -----

func.func @f(%a: !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) {
  // expected-error @below {{use f32, f16 or bf16 [V9]}}
  %r = qnt.dequantize %a : (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) -> (tensor<4x32xf64>)
  return
}

// -----

func.func @f(%a: tensor<4x31xf32>) {
  // expected-error @below {{expected a result of shape [4, 31], but got [4, 32] [V11]}}
  %r = qnt.quantize %a : (tensor<4x31xf32>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{expected scales of type 'tensor<4x1xf32>' for shape [4, 32], but got 'tensor<4xf32>' [V11]}}
  %r = qnt.quantize %a scales(%b) : (tensor<4x32xf32>, tensor<4xf32>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<int8>>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: tensor<f32>) {
  // expected-error @below {{add zeros(...)}}
  %r = qnt.quantize %a scales(%b) : (tensor<4x32xf32>, tensor<f32>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<value = u8, level = tensor, scale = f32, store = native, mode = zero_point>>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: tensor<i16>) {
  // expected-error @below {{has zeros without scales}}
  %r = qnt.quantize %a zeros(%b) : (tensor<4x32xf32>, tensor<i16>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<value = u8, level = tensor, scale = f32, store = native, mode = zero_point>>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: tensor<4x2xf32>) {
  // expected-error @below {{add global(...)}}
  %r = qnt.quantize %a scales(%b) : (tensor<4x32xf32>, tensor<4x2xf32>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<nvfp4>>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: tensor<f32>) {
  // expected-error @below {{level tensor has no global scale; drop global(...)}}
  %r = qnt.quantize %a global(%b) : (tensor<4x32xf32>, tensor<f32>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>)
  return
}

// -----

func.func @f(%a: !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) {
  // expected-error @below {{gives a packed store, but the result's is widened; use qnt.unpack}}
  %r = qnt.pack %a : (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = widened>>)
  return
}

// -----

func.func @f(%a: !qnt.tensor<4x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = widened>>) {
  // expected-error @below {{gives native or widened, but the result's is packed_u32; use qnt.pack}}
  %r = qnt.unpack %a : (!qnt.tensor<4x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = widened>>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>)
  return
}

// -----

func.func @f(%a: !qnt.tensor<4x32xf32, #qnt.scheme<int8>>) {
  // expected-error @below {{changes only the store}}
  %r = qnt.pack %a : (!qnt.tensor<4x32xf32, #qnt.scheme<int8>>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>)
  return
}

// -----

func.func @f(%a: tensor<4x8xi8>, %b: tensor<f32>) {
  // expected-error @below {{expected codes of type 'tensor<4x2xi32>'}}
  %r = qnt.assemble %a scales(%b) : (tensor<4x8xi8>, tensor<f32>) -> (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>)
  return
}

// -----

func.func @f(%a: tensor<4x?xi32>, %b: tensor<f32>) {
  // expected-error @below {{expected sizes(...) to hold the 1 dynamic extents}}
  %r = qnt.assemble %a scales(%b) : (tensor<4x?xi32>, tensor<f32>) -> (!qnt.tensor<4x?xf32, #qnt.scheme<bitnet>>)
  return
}

// -----

func.func @f(%a: !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) {
  // expected-error @below {{expected 2 storage tensors (codes, scales), but got 1}}
  %r = qnt.disassemble %a : (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) -> (tensor<4x2xi32>)
  return
}

// -----

func.func @f() {
  // expected-error @below {{the code of element [0, 1] is no value of q2s in store packed_u32; use codes for -1 to 1}}
  %r = qnt.constant codes(dense<8> : tensor<4x2xi32>) scales(dense<1.0> : tensor<f32>) : () -> (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>)
  return
}

// -----

func.func @f() {
  // expected-error @below {{is no value of q2s in store widened}}
  %r = qnt.constant codes(dense<3> : tensor<4x32xi8>) scales(dense<1.0> : tensor<f32>) : () -> (!qnt.tensor<4x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = widened>>)
  return
}

// -----

func.func @f() {
  // expected-error @below {{is no value of q2s in store packed_base3}}
  %r = qnt.constant codes(dense<243> : tensor<1xi8>) scales(dense<1.0> : tensor<f32>) : () -> (!qnt.tensor<5xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_base3>>)
  return
}

// -----

func.func @f() {
  // expected-error @below {{expected a static shape}}
  %r = qnt.constant codes(dense<0> : tensor<1xi32>) scales(dense<1.0> : tensor<f32>) : () -> (!qnt.tensor<?xf32, #qnt.scheme<bitnet>>)
  return
}

// -----

func.func @f(%a: !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) {
  // expected-error @below {{axis 2 doesn't exist; expected 0 <= axis < 2}}
  %r = qnt.dim %a axis = 2 : (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) -> (index)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: !qnt.tensor<4x32xf32, #qnt.scheme<int8>>) {
  // expected-error @below {{use qnt.matmul [V10]}}
  %r = qnt.ternary_matmul %a, %b transpose_rhs : (tensor<4x32xf32>, !qnt.tensor<4x32xf32, #qnt.scheme<int8>>) -> (tensor<4x4xf32>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: tensor<4x32xf32>) {
  // expected-error @below {{use qnt.matmul [V10]}}
  %r = qnt.ternary_matmul %a, %b transpose_rhs : (tensor<4x32xf32>, tensor<4x32xf32>) -> (tensor<4x4xf32>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: !qnt.tensor<4x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_u32, mode = offset>>) {
  // expected-error @below {{use qnt.matmul [V10]}}
  %r = qnt.ternary_matmul %a, %b transpose_rhs : (tensor<4x32xf32>, !qnt.tensor<4x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_u32, mode = offset>>) -> (tensor<4x4xf32>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) {
  // expected-error @below {{of shape [32, 32], but got [4, 32]; add transpose_rhs [V11]}}
  %r = qnt.ternary_matmul %a, %b : (tensor<4x32xf32>, !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) -> (tensor<4x4xf32>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) {
  // expected-error @below {{expected a result of shape [4, 4], but got [4, 5] [V11]}}
  %r = qnt.ternary_matmul %a, %b transpose_rhs : (tensor<4x32xf32>, !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) -> (tensor<4x5xf32>)
  return
}

// -----

func.func @f(%a: tensor<32xf32>, %b: !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) {
  // expected-error @below {{give a vector a leading extent of 1}}
  %r = qnt.ternary_matmul %a, %b transpose_rhs : (tensor<32xf32>, !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) -> (tensor<4xf32>)
  return
}

// -----

func.func @f(%a: tensor<2x4x32xf32>, %b: !qnt.tensor<3x4x32xf32, #qnt.scheme<bitnet>>) {
  // expected-error @below {{expected batch extents that are equal or 1}}
  %r = qnt.ternary_matmul %a, %b transpose_rhs : (tensor<2x4x32xf32>, !qnt.tensor<3x4x32xf32, #qnt.scheme<bitnet>>) -> (tensor<3x4x4xf32>)
  return
}

// -----

func.func @f(%a: tensor<4x32xf32>, %b: !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) {
  // expected-error @below {{has options for quantizing, but a plain result}}
  %r = qnt.ternary_matmul %a, %b transpose_rhs rounding = nearest_away : (tensor<4x32xf32>, !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>>) -> (tensor<4x4xf32>)
  return
}

// -----

func.func @f(%a: !qnt.tensor<4x32xf32, #qnt.scheme<bitnet>, #qnt.panels<version = 3, k_is_last = true>>) {
  // expected-error @below {{can't use a tensor in a kernel layout}}
  %r = qnt.dequantize %a : (!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>, #qnt.panels<version = 3, k_is_last = true>>) -> (tensor<4x32xf32>)
  return
}

// -----

// expected-error @below {{expected {qnt.weight}, }}
func.func private @f(f32 {qnt.weights})
