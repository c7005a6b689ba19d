# REQUIRES: torch-extras
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s
"""Layers that each format's own library packs, against what it unpacks.

A case whose library is missing is named and left out.
"""

import importlib
import importlib.util
import json
import sys
import types
from pathlib import Path

import qnt
import torch
from safetensors.torch import save_file

torch.manual_seed(0)
N, K, GROUP = 256, 384, 128
W = torch.randn(N, K)


def check(state, config, expected, rtol=0.0):
    save_file(
        {f"layer.{k}": t.contiguous() for k, t in state.items() if t is not None},
        "model.safetensors",
    )
    Path("config.json").write_text(json.dumps({"quantization_config": config}))
    found = qnt.load(".", device="cpu")
    (name,) = (name for name in found if name.endswith("weight"))
    actual = found[name].dequantize(expected.dtype)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=0)


def import_alone(name):
    """These packages' own start-up needs older versions of others."""
    parts = name.split(".")
    folder = (
        Path(importlib.util.find_spec(parts[0]).origin).parent
        if parts[0] not in sys.modules
        else Path(sys.modules[parts[0]].__path__[0])
    )
    for depth in range(1, len(parts)):
        package = types.ModuleType(".".join(parts[:depth]))
        package.__path__ = [str(folder.joinpath(*parts[1:depth]))]
        sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)


def make_grid():
    """A layer whose weights lie on a grid of 4 bits, with its scales and zero points."""
    scales, zeros = torch.rand(N, K // GROUP).half() + 0.5, torch.randint(1, 16, (N, K // GROUP))
    layer = torch.nn.Linear(K, N, bias=False)
    steps = torch.randint(0, 16, (N, K)) - zeros.repeat_interleave(GROUP, 1)
    layer.weight.data = steps * scales.float().repeat_interleave(GROUP, 1)
    return layer, scales, zeros


def case_auto_gptq():
    module = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda")
    packed = module.QuantLinear(4, GROUP, K, N, bias=False)
    layer, scales, zeros = make_grid()
    packed.pack(layer, scales, zeros, packed.g_idx)
    packed.half()
    expected = packed(torch.eye(K).half()).T
    check(packed.state_dict(), {"quant_method": "gptq", "bits": 4}, expected)


def case_awq():
    layer, scales, zeros = make_grid()
    kind = import_alone("awq.modules.linear.gemm").WQLinear_GEMM
    packed = kind.from_linear(layer, 4, GROUP, scales=scales.T, zeros=zeros.T)
    unpack = import_alone("awq.utils.packing_utils").dequantize_gemm
    expected = unpack(packed.qweight, packed.qzeros, packed.scales, 4, GROUP).T
    check(packed.state_dict(), {"quant_method": "awq", "version": "gemm"}, expected)


def case_bitsandbytes():
    import bitsandbytes as bnb

    for kind, is_nested in [("nf4", False), ("nf4", True), ("fp4", False)]:
        codes, state = bnb.functional.quantize_4bit(
            W, quant_type=kind, compress_statistics=is_nested
        )
        parts = {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
        # Its CPU kernel has a table of its own for FP4, with fewer digits.
        expected = bnb.functional.dequantize_4bit(codes, state)
        check({"weight": codes} | parts, None, expected, rtol=2e-7 if kind == "nf4" else 1e-5)


def case_compressed_tensors():
    from compressed_tensors import compressors
    from compressed_tensors.quantization import preset_name_to_scheme, utils

    for preset, compressor, shape in [
        ("W4A16", compressors.PackedQuantizationCompressor, (N, K // 128, 128)),
        ("W4A16_ASYM", compressors.PackedQuantizationCompressor, (N, K // 128, 128)),
        ("W8A8", compressors.IntQuantizationCompressor, (N, 1, K)),
        ("FP8", compressors.FloatQuantizationCompressor, (1, -1)),
        ("FP8_DYNAMIC", compressors.FloatQuantizationCompressor, (N, 1, K)),
        ("NVFP4A16", compressors.NVFP4PackedCompressor, (N, K // 16, 16)),
        ("MXFP4A16", compressors.MXFP4PackedCompressor, (N, K // 32, 32)),
    ]:
        scheme = preset_name_to_scheme(preset, ["Linear"])
        g = utils.generate_gparam(W.min(), W.max()) if preset.startswith("NV") else None
        scale, zero = utils.calculate_qparams(*W.reshape(shape).aminmax(dim=-1), scheme.weights, g)
        state = {"weight": W, "weight_scale": scale, "weight_zero_point": zero}
        state = compressor.compress(state | ({"weight_global_scale": g} if g else {}), scheme)
        expected = compressor.decompress(dict(state), scheme)["weight"]
        config = {"config_groups": {"group_0": scheme.model_dump(mode="json")}}
        # It decodes NVFP4 in bf16.
        check(state, config, expected, rtol=2**-7 if g else 0)


def case_modelopt():
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    packed, scales, g = NVFP4QTensor.quantize(W, 16)
    expected = packed.dequantize(scale=scales, double_scale=g, block_sizes={-1: 16})
    state = {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": g}
    check(state, {"quant_algo": "NVFP4"}, expected)


def case_transformers():
    from transformers.integrations import bitnet, finegrained_fp8, mxfp4

    packed = bitnet.pack_weights(torch.randint(-1, 2, (N, K), dtype=torch.int8))
    for name, kind in [("bitlinear", bitnet.BitLinear), ("autobitlinear", bitnet.AutoBitLinear)]:
        layer = kind(K, N, bias=False, dtype=torch.float32)
        state = {"weight": packed, "weight_scale": torch.tensor([0.37])}
        unpacked = {"weight": bitnet.unpack_weights(packed, torch.float32)}
        layer.load_state_dict(state | (unpacked if name == "autobitlinear" else {}))
        config = {"quant_method": "bitnet", "linear_class": name}
        check(state, config, layer(torch.eye(K)).detach().T, rtol=3e-7)

    blocks = torch.randint(0, 256, (2, 8, 3, 16), dtype=torch.uint8)
    scales = torch.randint(100, 150, (2, 8, 3), dtype=torch.uint8)
    expected = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT
    check({"up_blocks": blocks, "up_scales": scales}, {"quant_method": "mxfp4"}, expected)

    state = {"weight": W.to(torch.float8_e4m3fn), "weight_scale_inv": torch.rand(2, 3)}
    expected = finegrained_fp8._dequantize_fp8_weight(*state.values(), [128, 128], torch.float32)
    check(state, {"quant_method": "fp8", "weight_block_size": [128, 128]}, expected)


ran = 0
for name, case in list(globals().items()):
    if name.startswith("case_"):
        is_there = importlib.util.find_spec(name.removeprefix("case_"))
        print(name, "runs" if is_there else "is left out", flush=True)
        ran += bool(is_there and case() is None)
assert ran
