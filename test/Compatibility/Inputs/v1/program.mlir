module {
  func.func @main(%arg0: tensor<?x32xf32>) -> (tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>, tensor<4x16xf32>, tensor<2x2x32xf32>, tensor<32x2xf32>, tensor<2x32xf32>, tensor<2x8xf32>, tensor<3x32xf32>, tensor<2x2xf32>, tensor<4x32xf32>, tensor<2x1xi64>, tensor<2x1xi64>, index, tensor<2x32xf4E2M1FN>, tensor<3xf8E4M3FN>, tensor<2x2xf32>, tensor<2x2xf32>) {
    %cast = tensor.cast %arg0 : tensor<?x32xf32> to tensor<2x32xf32>
    %0 = qnt.quantize %cast rounding = nearest_toward_zero : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q8f, level = tensor, scale = f32, store = native>>
    %1 = qnt.dequantize %0 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q8f, level = tensor, scale = f32, store = native>>) -> tensor<2x32xf32>
    %2 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e5m2, level = block<[*]>, scale = bf16, store = native>>
    %3 = qnt.dequantize %2 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = e5m2, level = block<[*]>, scale = bf16, store = native>>) -> tensor<2x32xf32>
    %4 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e4m3, level = block<[2, 16]>, scale = f16, store = native>>
    %5 = qnt.dequantize %4 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = e4m3, level = block<[2, 16]>, scale = f16, store = native>>) -> tensor<2x32xf32>
    %6 = qnt.quantize %cast rounding = nearest_away : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>
    %7 = qnt.dequantize %6 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> tensor<2x32xf32>
    %8 = qnt.quantize %cast scale_rounding = nearest : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e2m1, level = block_tensor<[16], f32>, scale = ue4m3, store = packed_native>>
    %9 = qnt.dequantize %8 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = e2m1, level = block_tensor<[16], f32>, scale = ue4m3, store = packed_native>>) -> tensor<2x32xf32>
    %10 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q2f, level = block<[8]>, scale = f32, store = widened>>
    %11 = qnt.dequantize %10 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q2f, level = block<[8]>, scale = f32, store = widened>>) -> tensor<2x32xf32>
    %12 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q8s, level = block<[16]>, scale = f32, store = packed_u32<-2>>>
    %13 = qnt.dequantize %12 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q8s, level = block<[16]>, scale = f32, store = packed_u32<-2>>>) -> tensor<2x32xf32>
    %14 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4s, level = block_tensor<[7], f16>, scale = ue4m3, store = packed_u32>>
    %15 = qnt.dequantize %14 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4s, level = block_tensor<[7], f16>, scale = ue4m3, store = packed_u32>>) -> tensor<2x32xf32>
    %16 = qnt.quantize %cast calibration = abs_mean : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_base3>>
    %17 = qnt.dequantize %16 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_base3>>) -> tensor<2x32xf32>
    %18 = qnt.quantize %cast calibration = mx_floor : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e2m3, level = block<[32]>, scale = ue8m0, store = packed_u32>>
    %19 = qnt.dequantize %18 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = e2m3, level = block<[32]>, scale = ue8m0, store = packed_u32>>) -> tensor<2x32xf32>
    %20 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e3m2, level = block<[32]>, scale = ue8m0, store = widened>>
    %21 = qnt.dequantize %20 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = e3m2, level = block<[32]>, scale = ue8m0, store = widened>>) -> tensor<2x32xf32>
    %22 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u8, level = block<[*]>, scale = f32, store = native, mode = zero_point>>
    %23 = qnt.dequantize %22 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = u8, level = block<[*]>, scale = f32, store = native, mode = zero_point>>) -> tensor<2x32xf32>
    %24 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u4, level = block<[16]>, scale = f16, store = packed_u32, mode = offset>>
    %25 = qnt.dequantize %24 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = u4, level = block<[16]>, scale = f16, store = packed_u32, mode = offset>>) -> tensor<2x32xf32>
    %26 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u2, level = block<[16]>, scale = f32, store = packed_u32, mode = lookup<[-1.000000e+00, -2.500000e-01, 5.000000e-01, 1.000000e+00]>>>
    %27 = qnt.dequantize %26 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = u2, level = block<[16]>, scale = f32, store = packed_u32, mode = lookup<[-1.000000e+00, -2.500000e-01, 5.000000e-01, 1.000000e+00]>>>) -> tensor<2x32xf32>
    %28 = qnt.quantize %cast : (tensor<2x32xf32>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u1, level = block<[16]>, scale = f32, store = packed_u32, mode = offset>>
    %29 = qnt.dequantize %28 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = u1, level = block<[16]>, scale = f32, store = packed_u32, mode = offset>>) -> tensor<2x32xf32>
    %30 = qnt.calibrate %cast scheme(#qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>) : (tensor<2x32xf32>) -> tensor<2x1xf16>
    %31 = qnt.quantize %cast scales(%30) : (tensor<2x32xf32>, tensor<2x1xf16>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>
    %32 = qnt.unpack %31 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = widened>>
    %33 = qnt.pack %32 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = widened>>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>
    %34:2 = qnt.disassemble %33 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> (tensor<2x4xi32>, tensor<2x1xf16>)
    %35 = qnt.assemble %34#0 scales(%34#1) : (tensor<2x4xi32>, tensor<2x1xf16>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>
    %cst = arith.constant dense<[1, 1, 0]> : tensor<3xi32>
    %cst_0 = arith.constant dense<[[5, 31], [0, 9]]> : tensor<2x2xi32>
    %36 = qnt.reshape %35 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> !qnt.tensor<4x16xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>
    %37 = qnt.dequantize %36 : (!qnt.tensor<4x16xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>) -> tensor<4x16xf32>
    %38 = qnt.expand %35 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> !qnt.tensor<2x2x32xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>
    %39 = qnt.dequantize %38 : (!qnt.tensor<2x2x32xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>) -> tensor<2x2x32xf32>
    %40 = qnt.permute %35 axes = [1, 0] : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> !qnt.tensor<32x2xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>
    %41 = qnt.dequantize %40 : (!qnt.tensor<32x2xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>) -> tensor<32x2xf32>
    %42 = qnt.flip %35 axes = [1] : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>
    %43 = qnt.dequantize %42 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>) -> tensor<2x32xf32>
    %44 = qnt.slice %35 [0, 3] [2, 8] [1, 2] : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> !qnt.tensor<2x8xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>
    %45 = qnt.dequantize %44 : (!qnt.tensor<2x8xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>) -> tensor<2x8xf32>
    %46 = qnt.select %35, %cst axis = 0 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>, tensor<3xi32>) -> !qnt.tensor<3x32xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>
    %47 = qnt.dequantize %46 : (!qnt.tensor<3x32xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>) -> tensor<3x32xf32>
    %48 = qnt.gather %35, %cst_0 axis = 1 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>, tensor<2x2xi32>) -> !qnt.tensor<2x2xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>
    %49 = qnt.dequantize %48 : (!qnt.tensor<2x2xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>) -> tensor<2x2xf32>
    %50 = qnt.concat %35, %35 axis = 0 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>, !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> !qnt.tensor<4x32xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>
    %51 = qnt.dequantize %50 : (!qnt.tensor<4x32xf32, #qnt.scheme<value = q4f, level = block<[1]>, scale = f16, store = packed_u32>>) -> tensor<4x32xf32>
    %52 = qnt.argmax %35 axis = 1 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> tensor<2x1xi64>
    %53 = qnt.argmin %35 axis = 1 : (!qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> tensor<2x1xi64>
    %54 = qnt.quantize %arg0 : (tensor<?x32xf32>) -> !qnt.tensor<?x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>
    %55 = qnt.dim %54 axis = 0 : (!qnt.tensor<?x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>) -> index
    %56 = qnt.cast %cast : (tensor<2x32xf32>) -> tensor<2x32xf4E2M1FN>
    %cst_1 = arith.constant 5.000000e-01 : f32
    %57 = qnt.fill %cst_1 : (f32) -> tensor<2x16xf32>
    %58 = qnt.fill %cst_1 : (f32) -> tensor<3xf8E4M3FN>
    %59 = qnt.constant codes(dense<[[1345], [-1]]> : tensor<2x1xi32>) scales(dense<2.000000e+00> : tensor<f32>) : () -> !qnt.tensor<2x16xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_u32>>
    %60 = qnt.ternary_matmul %57, %59 transpose_rhs : (tensor<2x16xf32>, !qnt.tensor<2x16xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_u32>>) -> tensor<2x2xf32>
    %61 = qnt.constant codes(dense<[[1345], [-1]]> : tensor<2x1xi32>) scales(dense<2.000000e+00> : tensor<f32>) : () -> !qnt.tensor<2x16xf32, #qnt.scheme<value = q2f, level = tensor, scale = f32, store = packed_u32>>
    %62 = qnt.matmul %57, %61 transpose_rhs : (tensor<2x16xf32>, !qnt.tensor<2x16xf32, #qnt.scheme<value = q2f, level = tensor, scale = f32, store = packed_u32>>) -> tensor<2x2xf32>
    return %1, %3, %5, %7, %9, %11, %13, %15, %17, %19, %21, %23, %25, %27, %29, %35, %37, %39, %41, %43, %45, %47, %49, %51, %52, %53, %55, %56, %58, %60, %62 : tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, tensor<2x32xf32>, !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>, tensor<4x16xf32>, tensor<2x2x32xf32>, tensor<32x2xf32>, tensor<2x32xf32>, tensor<2x8xf32>, tensor<3x32xf32>, tensor<2x2xf32>, tensor<4x32xf32>, tensor<2x1xi64>, tensor<2x1xi64>, index, tensor<2x32xf4E2M1FN>, tensor<3xf8E4M3FN>, tensor<2x2xf32>, tensor<2x2xf32>
  }
}

