# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""The config decides what a layer's tensors mean, and what isn't known is refused."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from checkpoints import dequantize, refused, save, save_model
from numpy.testing import assert_array_equal
from quantized_layers import E2M1, E4M3, RNG, K, N, check, check_refused, draw, make, pack, spread

# The same zero points, as each library stores them. Some are 0, and some 15.
for bits in (2, 8, 4):
    codes, zeros = RNG.integers(0, 2**bits, (32, K)), RNG.integers(0, 2**bits, (32, 3))
    zeros[:3] = [[0], [0], [2**bits - 1]]
    scales = draw((32, 3), "f2")
    expected = (codes - spread(zeros, 1, 32)) * spread(scales, 1, 32)
    gptq = {"qweight": pack(codes, bits).T, "scales": scales.T, "qzeros": pack(zeros.T, bits)}
    plain = {"quant_method": "gptq", "bits": bits, "group_size": 32, "sym": False}
    borrowed = gptq | {"qzeros": gptq["qzeros"] - pack(np.ones((3, 32), int), bits)}
    meta = {"meta": {"quantizer": ["optimum:2.0", "gptqmodel:5.0.0"], "damp_percent": 0.05}}
    check(borrowed, plain | meta, expected)
v2 = plain | {"format": "gptq_v2"}
check(gptq, v2 | meta, expected)
autoround = plain | {"quant_method": "auto-round", "autoround_version": "0.9", "iters": 1000}
for packing in ("auto_round", "auto_round:gptqmodel"):
    check(gptq, autoround | {"packing_format": packing}, expected)
less_one = expected - spread(scales, 1, 32)
check(gptq, autoround | {"packing_format": "auto_round:auto_gptq"}, less_one)
check(gptq, autoround, less_one)
order = np.arange(32).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
awq = {"qweight": pack(codes[order].T, 4), "qzeros": pack(zeros[order].T, 4), "scales": scales.T}
check(awq, autoround | {"packing_format": "auto_round:auto_awq"}, expected)
check(awq, None, expected)

# Widths and blocks are the config's, or an override's.
others = {"bits": 8, "group_size": 128}
check(
    gptq, v2 | others | {"dynamic": {"+:lay.*": {"bits": 4, "group_size": 32}, "-:x": {}}}, expected
)
overrides = {"layer": {"bits": 4, "group_size": 32}, "head": {"bits": 16, "data_type": "fp"}}
check(
    gptq, autoround | others | {"packing_format": "auto_round", "extra_config": overrides}, expected
)
check_refused("the config's widths, [8] bits", gptq, v2 | {"bits": 8})
check_refused("the config's blocks of [1, 16]", gptq, v2 | {"group_size": 16})
check_refused("both fit", gptq, v2 | {"dynamic": {"x": {"group_size": 40}}})
check_refused("g_idx' is missing", gptq, v2 | {"desc_act": True})
check(gptq, v2 | {"desc_act": True, "static_groups": True}, expected)

# A key means something only in its own place, and two configs must agree.
check(gptq, v2 | {"meta": {"format": "marlin", "bits": 3}, "rotation": None}, expected)
make(gptq, plain)
Path("model/quantize_config.json").write_text(json.dumps({"checkpoint_format": "gptq_v2"}))
assert_array_equal(dequantize("model")["layer.weight"], expected)
check_refused("one says gptq and another gptq_v2", gptq, plain | {"format": "gptq"})
Path("model/quantize_config.json").unlink()
parts = {"a": {"quantization_config": v2}, "b": {"quantization_config": autoround}}
Path("model/config.json").write_text(json.dumps(parts))
refused("one says gptq and another auto-round", "model", "-o", "x.mlir")

# FP8 scales multiply or divide.
fp8 = RNG.standard_normal((N, K)).astype(E4M3)
values = fp8.astype("f4")
for method, shape, block in [("tensor", (), None), ("row", (N,), None), ("block", (3, 3), [8, 32])]:
    scales = draw(shape) * 448
    wide = spread(scales, 8, 32) if block else scales.reshape(-1, 1)
    inverse = {"weight": fp8, "weight_scale_inv": scales}
    config = {"quant_method": "fp8", "weight_block_size": block}
    check(inverse, config, values * wide)
    config |= {"weight_scale_method": method, "weight_scale_semantics": "inverse"}
    check(inverse, config, values / wide, rtol=2e-7)
    check_refused("multiplies or divides", inverse, None)
check(inverse | {"weight_scale_inv": scales / 1024}, None, values * wide / 1024)
modelopt = {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO", "producer": {"name": "modelopt"}}
scales = draw((2, 6))
blocks = {"weight": fp8, "weight_scale": scales.reshape(2, 1, 6, 1)}
check(blocks, modelopt | {"group_size": 16}, values * spread(scales, 16, 16)[:N])
check_refused("blocks of 12 and of 16 both fit", blocks, modelopt)
# Three scales for a fused layer don't say where its parts end.
check_refused("don't show their blocks", {"weight": fp8, "weight_scale": draw(3)}, None)

# FP4 in signed bytes.
nibbles, exponents = RNG.integers(0, 16, (N, K)), RNG.integers(120, 130, (N, 3), "u1")
deepseek = {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"}
for name in ("scale", "weight_scale_inv"):
    fp4 = {
        "weight": pack(nibbles, 4, "u1").view("i1"),
        name: exponents.view(ml_dtypes.float8_e8m0fnu),
    }
    check(fp4, deepseek, E2M1[nibbles] * spread(2.0 ** (exponents - 127.0), 1, 32))
    check_refused("integers or pairs of FP4", fp4, None)
check_refused("found U8", {"weight": fp4["weight"], "weight_scale": exponents}, None)

# Packings and keys that aren't read.
rows = {"weight": fp8, "weight_scale": draw((N, 1))}
weights = {"type": "float", "num_bits": 8, "strategy": "channel", "dynamic": False}
compressed = {
    "quant_method": "compressed-tensors",
    "config_groups": {"g": {"targets": ["Linear"], "weights": weights}},
    "sparsity_config": {"format": "dense", "sparsity_structure": "2:4"},
    "transform_config": {},
}
check(rows, compressed, values * rows["weight_scale"])
bitnet = {"weight": np.uint8([[0x92]]), "weight_scale": draw(1)}
for message, tensors, config in [
    ("sets rotation,", gptq, v2 | {"rotation": "hadamard"}),
    ("sets adapter,", gptq, v2 | {"adapter": {"name": "lora", "rank": 8}}),
    ("sets dynamic.x.adapter,", gptq, v2 | {"dynamic": {"x": {"adapter": {"rank": 8}}}}),
    ("sets is_marlin_format,", gptq, plain | {"is_marlin_format": True}),
    ("sets next_year,", gptq, plain | {"next_year": 1}),
    ("says int16", gptq, v2 | {"pack_dtype": "int16"}),
    ("says llm-awq", awq, {"quant_method": "awq", "backend": "llm-awq"}),
    ("says auto_round:mlx", gptq, autoround | {"packing_format": "auto_round:mlx"}),
    ("says auto_round:exllamav2", gptq, autoround | {"backend": "auto_round:exllamav2"}),
    ("says mx_int", gptq, autoround | {"extra_config": {"x": {"data_type": "mx_int"}}}),
    ("sets rotation_config,", gptq, autoround | {"rotation_config": {"block_size": 32}}),
    (
        "sets transform_config,",
        rows,
        compressed | {"transform_config": {"config_groups": {"u": 1}}},
    ),
    ("says sparse-bitmask", rows, compressed | {"sparsity_config": {"format": "sparse-bitmask"}}),
    ("says marlin-24", rows, compressed | {"format": "marlin-24"}),
    ("says W4A8_AWQ", bitnet, modelopt | {"quant_algo": "W4A8_AWQ"}),
    ("says NVFP4_SVD", rows, modelopt | {"quantized_layers": {"x": {"quant_algo": "NVFP4_SVD"}}}),
    ("sets has_zero_point,", rows, modelopt | {"has_zero_point": True}),
    ("sets use_rms_norm,", bitnet, {"quant_method": "bitnet", "use_rms_norm": True}),
    ("no layer that the config's modelopt describes", bitnet, modelopt),
    ("no layer that the config's gptq describes", rows, v2),
]:
    check_refused(message, tensors, config)
asymmetric = {"config_groups": {"g": {"weights": {"num_bits": 4, "symmetric": False}}}}
packed = {"weight_packed": pack(nibbles, 4), "weight_scale": draw((N, 3)), "weight_shape": [N, K]}
check_refused("weight_zero_point' is missing", packed, asymmetric)

# Of these no tensor is known to be a weight, so none is read.
for message, config in [
    ("says quanto", {"quant_method": "quanto"}),
    ("names none", {"bits": 4, "group_size": 64}),
    ("says sparse-24-bitmask", {"sparsity_config": {"format": "sparse-24-bitmask"}}),
]:
    refused(message, make({"compressed": draw((N, K))}, config), "--skip-unsupported", "--list")
Path("model/config.json").write_text(json.dumps({"quantization": {"bits": 4, "mode": "next"}}))
refused("says next", "model", "--list")

# What save_pretrained writes: a line of JSON, and each storage tensor at a multiple of 8 bytes.
line = json.dumps({"scheme": "fp8", "shape": [N, K], "activations": None, "transposed": False})
data = f"{line}\n".encode().ljust(len(line) // 8 * 8 + 8, b"\0") + fp8.tobytes()
data = np.frombuffer(data + np.float32(3).tobytes(), "u1")
ours = np.pad(data, (0, -data.size % N)).reshape(N, -1, 1)
check({"weight": ours}, {"quant_method": "qnt"}, values * 3)
check_refused(
    "the file is corrupt", {"weight": data[:-1].reshape(1, -1, 1)}, {"quant_method": "qnt"}
)

# Tensors that a layer has left over.
for name in ("weight_scale_2", "lora_A.weight", "weight_g_idx"):
    for config in (None, compressed):
        refused(f"also has 'layer.{name}'", make(rows | {name: draw(K)}, config), "-o", "x.mlir")
for tensors, config, name in [
    ({"base_layer.weight": fp8, "base_layer.weight_scale": draw(1)}, None, "lora_B.weight"),
    ({"weight": fp8}, None, "scale_weight"),
    ({"weight": np.zeros((N, 12), "i4")}, None, "scales"),
    ({"weight": values}, modelopt, "pre_quant_scale"),
    ({"weight": values}, compressed, "weight_scale"),
    ({"up": fp8}, modelopt, "up_weight_scale"),
    ({"up": fp8, "up_scale": draw(1)}, None, "up_scale_2"),
]:
    refused(f"also has 'layer.{name}'", make(tensors | {name: draw(1)}, config), "-o", "x.mlir")
harmless = {"bias": draw(N), "input_scale": draw(1), "k_scale": draw(1)}
model = {f"a.{name}": array for name, array in (rows | harmless).items()}
model |= {"a_norm.weight": draw(K), "ids": np.ones((2, 2), "i1"), "ids_2": draw(1)}
found = dequantize(save_model("model", model, compressed))
assert set(found) == set(model) - {"a.weight_scale"}, set(found)

nvfp4 = {"weight": pack(nibbles, 4, "u1"), "weight_scale": draw((N, 6), E4M3)}
save("comfy.safetensors", nvfp4 | {"weight_scale_2": draw(1)}, {"_quantization_metadata": "{}"})
refused("may be swizzled", "comfy.safetensors", "-o", "x.mlir")
