module attributes {qnt.metadata = {format = "pt", note = "kept"}} {
  func.func @q8f() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q8f, level = tensor, scale = f32, store = native>> {
    %0 = qnt.constant codes(dense_resource<qnt0> : tensor<2x32xi8>) scales(dense_resource<qnt1> : tensor<f32>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q8f, level = tensor, scale = f32, store = native>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = q8f, level = tensor, scale = f32, store = native>>
  }
  func.func @e5m2() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e5m2, level = block<[*]>, scale = bf16, store = native>> {
    %0 = qnt.constant codes(dense_resource<qnt2> : tensor<2x32xi8>) scales(dense_resource<qnt3> : tensor<2x1xbf16>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e5m2, level = block<[*]>, scale = bf16, store = native>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = e5m2, level = block<[*]>, scale = bf16, store = native>>
  }
  func.func @e4m3() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e4m3, level = block<[2, 16]>, scale = f16, store = native>> {
    %0 = qnt.constant codes(dense_resource<qnt4> : tensor<2x32xi8>) scales(dense_resource<qnt5> : tensor<1x2xf16>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e4m3, level = block<[2, 16]>, scale = f16, store = native>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = e4m3, level = block<[2, 16]>, scale = f16, store = native>>
  }
  func.func @q4f() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>> {
    %0 = qnt.constant codes(dense_resource<qnt6> : tensor<2x4xi32>) scales(dense_resource<qnt7> : tensor<2x1xf16>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = q4f, level = block<[32]>, scale = f16, store = packed_u32>>
  }
  func.func @e2m1() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e2m1, level = block_tensor<[16], f32>, scale = ue4m3, store = packed_native>> {
    %0 = qnt.constant codes(dense_resource<qnt8> : tensor<2x16xi8>) scales(dense_resource<qnt9> : tensor<2x2xf8E4M3FN>) global(dense_resource<qnt10> : tensor<f32>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e2m1, level = block_tensor<[16], f32>, scale = ue4m3, store = packed_native>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = e2m1, level = block_tensor<[16], f32>, scale = ue4m3, store = packed_native>>
  }
  func.func @q2f() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q2f, level = block<[8]>, scale = f32, store = widened>> {
    %0 = qnt.constant codes(dense_resource<qnt11> : tensor<2x32xi8>) scales(dense_resource<qnt12> : tensor<2x4xf32>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q2f, level = block<[8]>, scale = f32, store = widened>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = q2f, level = block<[8]>, scale = f32, store = widened>>
  }
  func.func @q8s() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q8s, level = block<[16]>, scale = f32, store = packed_u32<-2>>> {
    %0 = qnt.constant codes(dense_resource<qnt13> : tensor<1x32xi32>) scales(dense_resource<qnt14> : tensor<2x2xf32>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q8s, level = block<[16]>, scale = f32, store = packed_u32<-2>>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = q8s, level = block<[16]>, scale = f32, store = packed_u32<-2>>>
  }
  func.func @q4s() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4s, level = block_tensor<[7], f16>, scale = ue4m3, store = packed_u32>> {
    %0 = qnt.constant codes(dense_resource<qnt15> : tensor<2x4xi32>) scales(dense_resource<qnt16> : tensor<2x5xf8E4M3FN>) global(dense_resource<qnt17> : tensor<f16>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q4s, level = block_tensor<[7], f16>, scale = ue4m3, store = packed_u32>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = q4s, level = block_tensor<[7], f16>, scale = ue4m3, store = packed_u32>>
  }
  func.func @q2s() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_base3>> {
    %0 = qnt.constant codes(dense_resource<qnt18> : tensor<2x7xi8>) scales(dense_resource<qnt19> : tensor<f32>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_base3>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = q2s, level = tensor, scale = f32, store = packed_base3>>
  }
  func.func @e2m3() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e2m3, level = block<[32]>, scale = ue8m0, store = packed_u32>> {
    %0 = qnt.constant codes(dense_resource<qnt20> : tensor<2x7xi32>) scales(dense_resource<qnt21> : tensor<2x1xf8E8M0FNU>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e2m3, level = block<[32]>, scale = ue8m0, store = packed_u32>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = e2m3, level = block<[32]>, scale = ue8m0, store = packed_u32>>
  }
  func.func @e3m2() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e3m2, level = block<[32]>, scale = ue8m0, store = widened>> {
    %0 = qnt.constant codes(dense_resource<qnt22> : tensor<2x32xi8>) scales(dense_resource<qnt23> : tensor<2x1xf8E8M0FNU>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = e3m2, level = block<[32]>, scale = ue8m0, store = widened>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = e3m2, level = block<[32]>, scale = ue8m0, store = widened>>
  }
  func.func @u8() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u8, level = block<[*]>, scale = f32, store = native, mode = zero_point>> {
    %0 = qnt.constant codes(dense_resource<qnt24> : tensor<2x32xi8>) scales(dense_resource<qnt25> : tensor<2x1xf32>) zeros(dense_resource<qnt26> : tensor<2x1xi16>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u8, level = block<[*]>, scale = f32, store = native, mode = zero_point>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = u8, level = block<[*]>, scale = f32, store = native, mode = zero_point>>
  }
  func.func @u4() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u4, level = block<[16]>, scale = f16, store = packed_u32, mode = offset>> {
    %0 = qnt.constant codes(dense_resource<qnt27> : tensor<2x4xi32>) scales(dense_resource<qnt28> : tensor<2x2xf16>) zeros(dense_resource<qnt29> : tensor<2x2xf16>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u4, level = block<[16]>, scale = f16, store = packed_u32, mode = offset>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = u4, level = block<[16]>, scale = f16, store = packed_u32, mode = offset>>
  }
  func.func @u2() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u2, level = block<[16]>, scale = f32, store = packed_u32, mode = lookup<[-1.000000e+00, -2.500000e-01, 5.000000e-01, 1.000000e+00]>>> {
    %0 = qnt.constant codes(dense_resource<qnt30> : tensor<2x2xi32>) scales(dense_resource<qnt31> : tensor<2x2xf32>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u2, level = block<[16]>, scale = f32, store = packed_u32, mode = lookup<[-1.000000e+00, -2.500000e-01, 5.000000e-01, 1.000000e+00]>>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = u2, level = block<[16]>, scale = f32, store = packed_u32, mode = lookup<[-1.000000e+00, -2.500000e-01, 5.000000e-01, 1.000000e+00]>>>
  }
  func.func @u1() -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u1, level = block<[16]>, scale = f32, store = packed_u32, mode = offset>> {
    %0 = qnt.constant codes(dense_resource<qnt32> : tensor<2x1xi32>) scales(dense_resource<qnt33> : tensor<2x2xf32>) zeros(dense_resource<qnt34> : tensor<2x2xf32>) : () -> !qnt.tensor<2x32xf32, #qnt.scheme<value = u1, level = block<[16]>, scale = f32, store = packed_u32, mode = offset>>
    return %0 : !qnt.tensor<2x32xf32, #qnt.scheme<value = u1, level = block<[16]>, scale = f32, store = packed_u32, mode = offset>>
  }
  func.func @plain() -> tensor<2x32xf16> {
    %cst = arith.constant dense_resource<qnt35> : tensor<2x32xf16>
    return %cst : tensor<2x32xf16>
  }
}

{-#
  dialect_resources: {
    builtin: {
      qnt0: "0x01000000102710C32B15E71B110E011ADDF8E91C02F2DBF400F33D2F80A7F8EC0A0A64CCEE601E1FE8B20805C6E0FDD4FB0402E81C2A0FDA22E829CE2BFFC5F1030DD2CC",
      qnt1: "0x04000000E231AE3C",
      qnt2: "0x010000006F746FF77571F272706E6172F4EBF17263EEF4ED59EE7775FBF9EBF06C6C79F6F17B7475F3FA6D6AF8F5E8F6E96964F3747670F675F376F776E0F8F0666FF7F8",
      qnt3: "0x0200000047381638",
      qnt4: "0x01000000697369F9746CEF706A684C6FF2E1ED704DE4F0E33BE37572FEFADEE961617BF3EA7E7171EEFB615CF8F1D8F5DB5A50EE6C7165F06FEA71F371C5F5E55163F2F3",
      qnt5: "0x02000000AC1C331E",
      qnt6: "0x0400000021C1132F11200E2FF0FEF034B9F011D67F22AE01DBD000E032D1E3C303FB10CC",
      qnt7: "0x02000000C9355C34",
      qnt8: "0x0100000063F3465D3350AE5C909B9045EFA911C67A44EB11CDD819B065E3C5F686BF31FE",
      qnt9: "0x01000000757E7B75",
      qnt10: "0x040000009233843A",
      qnt11: "0x01000000000100FE0101FF0101010001FE00FF010000FF0000000101FEFF0000000001FF0001000000FF0000FEFF00FF000000FF010100FF01FF01FE0100FE000000FFFF",
      qnt12: "0x04000000CF675E3F5760FB3E83DA5C3F405AE73F0751AE3FD477513F1BEB363FAC1E553F",
      qnt13: "0x0400000022E90000507F0000202800008129000058E000002C9A0000CC0A00003907000024B400001DD6000003FC000035C50000B8FA0000F0060000D10200003AE10000023C0000F25B0000DB210000F4AD0000004A0000F3CD00003D5900002F930000815D0000A8FE0000F8810000ECE000000A0600000A1C0000639C0000CC8F0000",
      qnt14: "0x04000000171E283C73E1AE3C4EC4833C3319213C",
      qnt15: "0x040000004292255D3350F95CE0EAF033B9F011C77F22BE11C9B01FC064A2D5A505E9209A",
      qnt16: "0x010000007670717E7B7B75727574",
      qnt17: "0x020000001613",
      qnt18: "0x01000000BC9B225F4C6F774E0C7633B67675",
      qnt19: "0x040000005E68273F",
      qnt20: "0x040000004653C80E479A180540C28E284A50B6240029413BF7780E03580C000026A62C28F520C82BE12B0A0168E2142D0CEAC40FA05C0604700C0000",
      qnt21: "0x010000007E7E",
      qnt22: "0x01000000121711391713341512110414362D341505313630013019183D3C2E330F0F1C38321C1515343B0D0B393529382A0A053415171137163417381723393107103838",
      qnt23: "0x010000007C7C",
      qnt24: "0x01000000A1BAA04ABFA773AEA29F91AC688676AF918066818F80D3C4002B86799A9AFF5458FF9FA04E007E7A1D436D316B79744F9BB08839A54FAF28B1711C5C76852E25",
      qnt25: "0x0400000050229B3CFA236D3C",
      qnt26: "0x020000008F007200",
      qnt27: "0x04000000EB0BCFD5BBD984D6898688CC3078995FF599057742367657FD3B5E1F9F60B912",
      qnt28: "0x02000000B7302735E0339E30",
      qnt29: "0x0200000036BD6CC198BEFFBC",
      qnt30: "0x040000002A9A9A9555A55075AD5155552A264609",
      qnt31: "0x04000000DBCDA63FB0832D40C5BC024001D79F3F",
      qnt32: "0x04000000B7AFFB740E005733",
      qnt33: "0x0400000047580D402E879A40D6366C4022720A40",
      qnt34: "0x04000000DBCDA6BFB0832DC021F4D2BF01D79FBF",
      qnt35: "0x020000008835933A493536BD3E3B24374CB8A638D535B53447276038E4B937B1B7B7CA381629AEB441BA1DB42B2069B42D3D073C6CC18EBF98B1C1B6D632F4323C4073BC0BB616402C394E391DB898BE5C31FA2EE9BC77B99CAC8FBB4AAE1C2E8E280DB8C038213B22358CBADA3903B8093B4ABC513B23A5FFBC06B5ED2A5D34DCBB6EBC"
    }
  }
#-}
