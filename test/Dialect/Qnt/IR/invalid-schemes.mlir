// RUN: quant-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{store native holds 8-bit values, but q2s has 2 bits; use packed_u32, or widened for one value a byte [V1]}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = native>>)

// -----

// expected-error @below {{but the value is q4s; use packed_u32 [V2]}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q4s, level = tensor, scale = f32, store = packed_native>>)

// -----

// expected-error @below {{q8s fills one already; use native [V3]}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = tensor, scale = f32, store = widened>>)

// -----

// expected-error @below {{but the value is q2f; use packed_u32 [V4]}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q2f, level = tensor, scale = f32, store = packed_base3>>)

// -----

// expected-error @below {{block extent 0 holds no values; use an extent of 1 or more}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = block<[0]>, scale = f32, store = native>>)

// -----

// expected-error @below {{block extent -1 holds no values}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = block<[-1, 4]>, scale = f32, store = native>>)

// -----

// expected-error @below {{has 3 axes, but the tensor has rank 2; use at most 2 extents, or level tensor [V5]}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = block<[2, 2, 2]>, scale = f32, store = native>>)

// -----

// expected-error @below {{use an axis in the range -2 to -1 [V6]}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = tensor, scale = f32, store = packed_u32<-3>>>)

// -----

// expected-error @below {{packing axis 0 doesn't exist, because axes count from the end}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = tensor, scale = f32, store = packed_u32<0>>>)

// -----

// expected-error @below {{rank 0 has no axis to pack; use native or widened [V6]}}
func.func private @f(!qnt.tensor<f32, #qnt.scheme<value = q8s, level = tensor, scale = f32, store = packed_u32>>)

// -----

// expected-error @below {{no more range than block scales of f16, so it adds nothing; use a wider global such as f32, or level block [V7]}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = block_tensor<[16], f16>, scale = f16, store = native>>)

// -----

// expected-error @below {{a global scale of f32 has no more range than block scales of ue8m0}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = block_tensor<[16], f32>, scale = ue8m0, store = native>>)

// -----

// expected-error @below {{e4m3 is a float; use mode symmetric, or an integer value [V8]}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = e4m3, level = tensor, scale = f32, store = native, mode = zero_point>>)

// -----

// expected-error @below {{but the value is q2f; use u8, u4, u2 or u1}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q2f, level = tensor, scale = f32, store = packed_u32, mode = lookup<[1.0, 2.0, 3.0, 4.0]>>>)

// -----

// expected-error @below {{has 2 entries, but u2 has 4 codes; give 4 entries [V8]}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = u2, level = tensor, scale = f32, store = packed_u32, mode = lookup<[1.0, 2.0]>>>)

// -----

// expected-error @below {{entry 1 of the lookup table is no finite f32}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = u1, level = tensor, scale = f32, store = packed_u32, mode = lookup<[1.0, 1.0e39]>>>)

// -----

// expected-error @below {{the lookup table is all zero}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = u1, level = tensor, scale = f32, store = packed_u32, mode = lookup<[0.0, -0.0]>>>)

// -----

// expected-error @below {{u8 is unsigned; use mode zero_point, offset or lookup}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = u8, level = tensor, scale = f32, store = native>>)

// -----

// expected-error @below {{ue8m0 is unsigned; use f32, f16 or bf16}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = tensor, scale = ue8m0, store = native, mode = offset>>)

// -----

// expected-error @below {{mode offset can't take a global scale}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = block_tensor<[16], f32>, scale = f16, store = native, mode = offset>>)

// -----

// expected-error @below {{use f32, f16 or bf16 [V9]}}
func.func private @f(!qnt.tensor<4xf64, #qnt.scheme<value = q8s, level = tensor, scale = f32, store = native>>)

// -----

// expected-error @below {{must have from 0 to 2^63 - 1 elements}}
func.func private @f(!qnt.tensor<4294967296x4294967296xf32, #qnt.scheme<value = q8s, level = tensor, scale = f32, store = native>>)

// -----

// expected-error @below {{expected value to be one of q8f, e5m2, e4m3, q4f, e2m1, q2f, q8s, q4s, q2s, e2m3, e3m2, u8, u4, u2, u1}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q3, level = tensor, scale = f32, store = native>>)

// -----

// expected-error @below {{unknown preset 'int3'; expected one of bitnet, int8}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<int3>>)

// -----

// expected-error @below {{field 'scale' is missing}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = tensor, store = native>>)

// -----

// expected-error @below {{field 'value' is given twice}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, value = q8f>>)

// -----

// expected-error @below {{unknown field 'param'}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<param = f32>>)

// -----

// expected-error @below {{store native packs no axis}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q8s, level = tensor, scale = f32, store = native<-2>>>)

// -----

// expected-error @below {{kernel layout version 0 is not this compiler's}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<bitnet>, #qnt.panels<version = 0, k_is_last = true>>)

// -----

// expected-error @below {{can't have this kernel layout, because only symmetric q2s has form base3}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<int8>, #qnt.panels<version = 3, k_is_last = true, form = base3>>)

// -----

// expected-error @below {{the blocks' extent along K is no multiple of 16}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<int8>, #qnt.panels<version = 3, k_is_last = false>>)

// -----

// expected-error @below {{cut through blocks; use multiples}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q4f, level = super_block<[32], [48], f16>, scale = u6, store = packed_bits>>)

// -----

// expected-error @below {{are integers, which need a float above them}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = u6, store = packed_bits>>)

// -----

// expected-error @below {{integer scales can't be under ue8m0}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q4f, level = super_block<[32], [256], ue8m0>, scale = u6, store = packed_bits>>)

// -----

// expected-error @below {{the second level of scale can't be integers}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q4f, level = super_block<[32], [256], u8>, scale = u6, store = packed_bits>>)

// -----

// expected-error @below {{mode offset needs unsigned integers for both}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = u4, level = super_block<[32], [256], f16>, scale = q6f, store = packed_bits, mode = offset>>)

// -----

// expected-error @below {{has 3 axes, but the tensor has rank 2}}
func.func private @f(!qnt.tensor<4x32xf32, #qnt.scheme<value = q4f, level = super_block<[32], [2, 2, 256], f16>, scale = u6, store = packed_bits>>)
