# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""Each kind of quantized safetensors layer, packed here from its description."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from checkpoints import dequantize, load, refused, save, translate
from numpy.testing import assert_array_equal
from quantized_layers import (
    E2M1,
    E4M3,
    RNG,
    K,
    N,
    check,
    check_refused,
    draw,
    make,
    pack,
    pack_stream,
    spread,
)

# FP8 and int8.
fp8 = RNG.standard_normal((N, K)).astype(E4M3)
for shape in [(), (1,), (N,), (N, 1)]:
    scale = draw(shape, ml_dtypes.bfloat16)
    expected = fp8.astype("f4") * scale.astype("f4").reshape(-1, 1)
    check({"weight": fp8, "weight_scale": scale}, None, expected)
scales = draw((2, 2))
deepseek = {"quant_method": "fp8", "weight_block_size": [16, 64]}
blocks = {"weight": fp8, "weight_scale_inv": scales}
check(blocks, deepseek, fp8.astype("f4") * spread(scales, 16, 64)[:N, :K])
check_refused("in the config's blocks", blocks, deepseek | {"weight_block_size": [8, 64]})
check_refused("weight_scale' is missing", {"weight": fp8}, deepseek)
check_refused("found F8_E4M3FNUZ", blocks | {"weight": fp8.view(ml_dtypes.float8_e4m3fnuz)}, None)
int8, zeros = RNG.integers(-128, 128, (N, K), "i1"), RNG.integers(-9, 9, (N, 1), "i1")
scales = draw((N, 1))
tensors = {"weight": int8, "weight_scale": scales, "weight_zero_point": zeros}
check(tensors, None, (int8.astype("f4") - zeros) * scales)

Path("shards").mkdir()
save("shards/a.safetensors", {"weight": np.full((130, 128), 0x38, "u1").view(E4M3)})
save("shards/b.safetensors", {"weight_scale_inv": np.float32([[2], [3]])})
places = {"weight": "a.safetensors", "weight_scale_inv": "b.safetensors"}
Path("shards/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
for path in ("shards", "shards/model.safetensors.index.json"):
    assert_array_equal(
        dequantize(path)["weight"], np.repeat([2, 3], [128 * 128, 256]).reshape(130, 128)
    )

# NVFP4 and MXFP4.
nibbles = RNG.integers(0, 16, (N, K))
pairs, scales, g = pack(nibbles, 4, "u1"), draw((N, K // 16), E4M3), np.float32(0.37)
tensors = {"weight": pairs, "weight_scale": scales, "weight_scale_2": g}
check(tensors, {"quant_algo": "NVFP4"}, E2M1[nibbles] * (spread(scales, 1, 16) * g))
tensors = {"weight_packed": pairs, "weight_scale": scales, "weight_global_scale": [g]}
check(tensors, None, E2M1[nibbles] * (spread(scales, 1, 16) / g), rtol=3e-7)
exponents = RNG.integers(120, 130, (N, K // 32), "u1")
mx = E2M1[nibbles] * spread(2.0 ** (exponents - 127.0), 1, 32)
check({"weight_packed": pairs, "weight_scale": exponents}, None, mx)
for mark in "_.":
    experts = {
        f"up{mark}blocks": pairs.reshape(2, 12, 3, 16),
        f"up{mark}scales": exponents.reshape(2, 12, 3),
    }
    assert_array_equal(
        dequantize(save("e.safetensors", experts))["up.weight"], mx.reshape(2, 12, K)
    )

# BitNet.
tensors = {"weight": np.uint8([[0x92]]), "weight_scale": np.array([2], ml_dtypes.bfloat16)}
column = np.float32([[1], [-1], [0], [1]])
check(tensors, {"quant_method": "bitnet", "linear_class": "autobitlinear"}, column * 2)
check(tensors, {"quant_method": "bitnet", "linear_class": "bitlinear"}, column / 2)
check(tensors, {"quant_method": "bitnet"}, column / 2)
check_refused("linear_class", tensors, None)
refused(
    "'layer.weight'",
    make(tensors | {"weight": np.uint8([[0xFF]])}, {"quant_method": "bitnet"}),
    "-o",
    "x.mlir",
)
trits = RNG.integers(0, 3, (N, K - 1))
tensors["weight"] = pack(trits.reshape(4, -1).T, 2, "u1").reshape(N // 4, -1)
check(tensors, {"quant_method": "bitnet"}, (trits - 1) / 2)

# GPTQ, AWQ and compressed-tensors. Groups of 64 leave a short last one.
for bits, group in [(4, 32), (4, 64), (4, -1), (2, 32), (8, 32)]:
    size = K if group < 0 else group
    codes, groups = RNG.integers(0, 2**bits, (N, K)), -(-K // size)
    zeros, scales = RNG.integers(0, 2**bits, (N, groups)), draw((N, groups), "f2")
    steps = spread(scales, 1, size)[:, :K]
    expected = (codes - spread(zeros, 1, size)[:, :K]) * steps
    config = {"quant_method": "gptq", "bits": bits, "group_size": group}
    gptq = {
        "qweight": pack(codes, bits).T,
        "scales": scales.T,
        "g_idx": np.arange(K, dtype="i4") // size,
    }
    check(gptq | {"qzeros": pack((zeros.T - 1) % 2**bits, bits)}, config, expected)
    gptq["qzeros"] = pack(zeros.T, bits)
    check(gptq, config | {"checkpoint_format": "gptq_v2"}, expected)
    if bits == 4:
        order = np.arange(N).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
        awq = {
            "qweight": pack(codes[order].T, 4),
            "qzeros": pack(zeros[order].T, 4),
            "scales": scales.T,
        }
        check(awq, config | {"quant_method": "awq", "version": "GEMM"}, expected)
    weights = {
        "weights": {"num_bits": bits, "group_size": group},
        "input_activations": {"num_bits": 3},
    }
    packed = {"weight_packed": pack(codes, bits), "weight_scale": scales, "weight_shape": [N, K]}
    check(packed, {"config_groups": {"group_0": weights}}, (codes - 2 ** (bits - 1)) * steps)
    packed["weight_zero_point"] = pack(zeros.T, bits).T
    check(packed, {"config_groups": {"group_0": weights}}, expected)
check_refused("to give each group 32", gptq | {"g_idx": gptq["g_idx"] // 2}, config)
check_refused("v1 and v2", gptq, None)
check_refused("says marlin", gptq, config | {"checkpoint_format": "marlin"})
check_refused("have 7 bits", packed | {"weight_packed": np.zeros((N, 21), "i4")}, None)
check_refused("gemm layout", awq, {"quant_method": "awq", "version": "gemv"})

# Other widths, and groups whose columns lie anywhere.
for bits, is_shuffled in [(3, False), (3, True), (4, True), (5, True), (6, False)]:
    wide, groups = 64, np.arange(K, dtype="i4") // 32
    groups = RNG.permutation(groups) if is_shuffled else groups
    q, z = RNG.integers(0, 2**bits, (wide, K)), RNG.integers(0, 2**bits, (wide, 3))
    s = draw((wide, 3), "f2")
    values = (q - z[:, groups]) * s[:, groups].astype("f4")
    settings = {"config_groups": {"g": {"weights": {"num_bits": bits, "group_size": 32}}}}
    for packer in (pack_stream, pack):
        layer = {"weight_packed": packer(q, bits), "weight_scale": s, "weight_shape": [wide, K]}
        layer["weight_g_idx"] = groups
        check(layer, settings, (q - 2 ** (bits - 1)) * s[:, groups].astype("f4"))
        check(layer | {"weight_zero_point": packer(z.T, bits).T}, settings, values)
    settings = {"quant_method": "gptq", "bits": bits, "group_size": 32, "desc_act": is_shuffled}
    layer = {"qweight": pack_stream(q, bits).T, "scales": s.T, "g_idx": groups}
    layer["qzeros"] = pack_stream((z.T - 1) % 2**bits, bits)
    if bits > 4:
        check_refused("2, 3, 4 or 8 bits", layer, settings)
        continue
    check(layer, settings, values)
    names = translate("model", "--list").stdout
    assert ("layer.transformed_weight" in names and "layer.input_order" in names) == is_shuffled
    if bits == 3:
        check(layer, settings | {"meta": {"quantizer": ["gptqmodel:7.0.0"]}}, values)
        thirds = np.tile(np.uint32([0x24924924, 0x92492492, 0x49249249]), 2)
        layer["qzeros"] = (pack_stream(z.T, 3).view("u4") - thirds).view("i4")
        check(layer, settings | {"meta": {"quantizer": ["gptqmodel:2.2.0"]}}, values)

# ModelOpt's AWQ scales each input.
factors, s = draw(K, "f2"), draw((N, 3))
layer = {"weight": pack(nibbles.T, 4, "u1").T, "weight_scale": s, "pre_quant_scale": factors}
settings = {"quant_algo": "W4A16_AWQ", "group_size": 32, "pre_quant_scale": True}
check(layer, settings, np.float32((nibbles ^ 8) - 8) * spread(s, 1, 32) * factors)
check_refused("'layer.pre_quant_scale' to be", layer | {"pre_quant_scale": draw(5)}, settings)

# MLX. Only its config tells 4 bits in groups of 32 from 8 bits in groups of 16.
for bits in (2, 3, 4, 5, 6, 8):
    q, s, b = RNG.integers(0, 2**bits, (N, K)), -draw((N, 3), "f2"), draw((N, 3), "f2")
    layer = {"weight": pack_stream(q, bits).view("u4"), "scales": s, "biases": b}
    values = np.float32(q) * spread(s, 1, 32) + spread(b, 1, 32)
    for settings in (
        {"bits": bits, "group_size": 32, "mode": "affine", "model.other": True},
        {"bits": 4, "mode": "mxfp4", "layer": {"bits": bits, "group_size": 32}, "lm_head": False},
    ):
        check(layer, {"quant_method": "mlx"} | settings, values)
check_refused("config.json beside the file", layer, None)
check_refused("expected 'layer.scales' to be", layer, {"quant_method": "mlx", "bits": 8})
layer = {"weight": pack(nibbles, 4).view("u4"), "scales": exponents}
check(layer, {"quant_method": "mlx", "bits": 4, "group_size": 32, "mode": "mxfp4"}, mx)

# NF4, whose blocks run on from row to row.
table, nested = np.sort(RNG.standard_normal(16, "f4")), RNG.standard_normal(256, "f4")
state, absmax = {"blocksize": 64, "shape": [N, K]}, draw(N * K // 64)
for is_nested in (False, True):
    tensors = {"weight": pack(nibbles.reshape(-1, 2)[:, ::-1], 4, "u1"), "weight.quant_map": table}
    tensors["weight.absmax"] = absmax
    if is_nested:
        state |= {"nested_blocksize": 16, "nested_offset": 0.3}
        indices, outer = RNG.integers(0, 256, absmax.size, "u1"), draw(3)
        tensors |= {
            "weight.absmax": indices,
            "weight.nested_absmax": outer,
            "weight.nested_quant_map": nested,
        }
        absmax = nested[indices] * np.repeat(outer, 16)[: absmax.size] + np.float32(0.3)
    tensors["weight.quant_state.bitsandbytes__nf4"] = np.frombuffer(
        json.dumps(state).encode(), "u1"
    )
    check(tensors, None, table[nibbles] * np.repeat(absmax, 64).reshape(N, K))
check_refused("LLM.int8", {"weight": int8, "SCB": draw(N)}, None)

# Configs as people save them.
make(gptq, None)
clean = {
    "quantization_config": config | {"checkpoint_format": "gptq_v2", "damp": None},
    "x": [np.inf, -np.inf, np.nan, "NaN"],
}
text = json.dumps(clean, indent=2)
for data in [
    b"\xef\xbb\xbf" + text.encode(),
    text.replace("\n", "\r\n").encode(),
    text.upper().replace("NULL", "null").replace("INFINITY", "1").replace("NAN", "1").encode(),
    json.dumps({"text_config": clean, "quantization_config": None}, sort_keys=True).encode(),
]:
    Path("model/config.json").write_bytes(data)
    assert_array_equal(dequantize("model")["layer.weight"], expected)
for data in [text[:40], "// Edited.\n" + text, text[:-1] + ",}"]:
    Path("model/config.json").write_text(data)
    refused("config.json': expected JSON", "model", "--list")
Path("model/config.json").write_text(text, "utf-16")
refused("config.json': expected JSON", "model", "--list")
assert "layer.weight.codes" in load("model/ours.safetensors")[0]
