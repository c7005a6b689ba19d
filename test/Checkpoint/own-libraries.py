# REQUIRES: torch-extras
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s
"""Layers that each format's own library packs, against what it unpacks.

A case whose library is missing is named and left out.
"""

import importlib
import importlib.util
import itertools
import json
import sys
import types
from pathlib import Path

import numpy as np
import qnt
import torch
from safetensors.torch import save_file

torch.manual_seed(0)
N, K, GROUP = 256, 384, 128
W = torch.randn(N, K)
IN_ORDER = torch.arange(K, dtype=torch.int32) // GROUP
SHUFFLED = IN_ORDER[torch.randperm(K)]


def check(state, config, expected, rtol=0.0, atol=0.0, keys=("quantization_config",)):
    save_file(
        {f"layer.{k}": t.contiguous() for k, t in state.items() if t is not None},
        "model.safetensors",
    )
    Path("config.json").write_text(json.dumps(dict.fromkeys(keys, config)))
    found = qnt.load(".", device="cpu")
    (name,) = (name for name in found if name.endswith("weight"))
    actual = found[name].dequantize(expected.dtype)
    if "layer.input_order" in found:
        actual = actual[:, found["layer.input_order"].argsort()]
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol)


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


def make_grid(least=1, bits=4, groups=IN_ORDER):
    """A layer whose weights lie on a grid, with its scales and zero points."""
    scales, zeros = (
        torch.rand(N, K // GROUP).half() + 0.5,
        torch.randint(least, 2**bits, (N, K // GROUP)),
    )
    layer = torch.nn.Linear(K, N, bias=False)
    layer.weight.data = (torch.randint(0, 2**bits, (N, K)) - zeros[:, groups]) * scales.float()[
        :, groups
    ]
    return layer, scales, zeros


def case_auto_gptq():
    from transformers import GPTQConfig

    module = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda")
    for bits, groups in [(4, IN_ORDER), (4, SHUFFLED), (3, IN_ORDER), (3, SHUFFLED)]:
        packed = module.QuantLinear(bits, GROUP, K, N, bias=False)
        packed.pack(*make_grid(1, bits, groups), groups)
        packed.half()
        config = GPTQConfig(bits=bits, desc_act=groups is SHUFFLED).to_dict()
        check(packed.state_dict(), config, packed(torch.eye(K).half()).T)


def case_auto_round():
    from auto_round.export.export_to_autoround.export import dynamic_import_quant_linear_for_packing

    for packing in ("auto_round", "auto_round:gptqmodel", "auto_round:auto_gptq"):
        packed = dynamic_import_quant_linear_for_packing(packing, 4, GROUP, False)(
            4, GROUP, K, N, False
        )
        packed.device = "cpu"
        packed.pack(*make_grid(least=0), device="cpu")
        config = {"quant_method": "auto-round", "packing_format": packing, "bits": 4}
        check(packed.state_dict(), config, packed(torch.eye(K).half()).T)


def case_gptqmodel():
    from gptqmodel.nn_modules.qlinear.fp8 import TorchFP8Linear
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization.config import FP8Config, QuantizeConfig
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    sizes = {"desc_act": False, "in_features": K, "out_features": N}
    for form, bits in itertools.product(("gptq_v2", "gptq"), (3, 4)):
        config = QuantizeConfig(
            bits=bits, group_size=GROUP, sym=False, format=form, offload_to_disk=False
        )
        config.meta_set_versionable("quantizer", ["gptqmodel:7.0.0"])
        packed = TorchLinear(bits=bits, group_size=GROUP, sym=False, **sizes)
        packed.pack_original(*make_grid(0, bits), packed.g_idx)
        packed.post_init()
        expected = packed.dequantize_weight().T
        if form == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, config)
        check(packed.state_dict(), config.to_dict(), expected)

    layer = make_grid()[0]
    for method, block in [("tensor", None), ("row", None), ("block", (128, 128))]:
        options = {"weight_scale_method": method, "weight_block_size": block}
        packed = TorchFP8Linear(bits=8, group_size=-1, sym=True, **sizes, **options)
        packed.pack(layer, None, None)
        expected = packed.dequantize_weight(dtype=torch.float32).T
        config = FP8Config(offload_to_disk=False, **options)
        check(packed.state_dict(), config.to_dict(), expected, rtol=2e-7)


def case_awq():
    from transformers import AwqConfig

    layer, scales, zeros = make_grid()
    kind = import_alone("awq.modules.linear.gemm").WQLinear_GEMM
    packed = kind.from_linear(layer, 4, GROUP, scales=scales.T, zeros=zeros.T)
    unpack = import_alone("awq.utils.packing_utils").dequantize_gemm
    expected = unpack(packed.qweight, packed.qzeros, packed.scales, 4, GROUP).T
    check(packed.state_dict(), AwqConfig().to_dict(), expected)


def case_bitsandbytes():
    import bitsandbytes as bnb
    from transformers import BitsAndBytesConfig

    for kind, is_nested in [("nf4", False), ("nf4", True), ("fp4", False)]:
        codes, state = bnb.functional.quantize_4bit(
            W, quant_type=kind, compress_statistics=is_nested
        )
        parts = {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
        # Its CPU kernel has a table of its own for FP4, with fewer digits.
        expected = bnb.functional.dequantize_4bit(codes, state)
        config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=kind).to_dict()
        check({"weight": codes} | parts, config, expected, rtol=2e-7 if kind == "nf4" else 1e-5)


def case_compressed_tensors():
    from compressed_tensors import compressors
    from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme, utils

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
        config = QuantizationConfig(config_groups={"group_0": scheme}).model_dump(mode="json")
        # It decodes NVFP4 in bf16.
        check(state, config, expected, rtol=2**-7 if g else 0)

    for preset, bits in itertools.product(("W4A16", "W4A16_ASYM"), (2, 3, 5, 6)):
        scheme = preset_name_to_scheme(preset, ["Linear"])
        scheme.weights.num_bits = bits
        ends = W.reshape(N, -1, 128).aminmax(dim=-1)
        scale, zero = utils.calculate_qparams(*ends, scheme.weights)
        state = {"weight": W, "weight_scale": scale, "weight_zero_point": zero}
        state = compressors.PackedQuantizationCompressor.compress(state, scheme)
        expected = compressors.PackedQuantizationCompressor.decompress(dict(state), scheme)
        config = QuantizationConfig(config_groups={"group_0": scheme}).model_dump(mode="json")
        check(state, config, expected["weight"])


def case_mlx():
    import mlx.core as mx

    formats = [("affine", bits, size) for bits in (2, 3, 4, 5, 6, 8) for size in (32, 128)]
    for mode, bits, size in [*formats, ("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)]:
        config = {"mode": mode, "bits": bits, "group_size": size}
        parts = mx.quantize(mx.array(W.numpy()), **config)
        expected = torch.tensor(np.array(mx.dequantize(*parts, **config, dtype=mx.float32)))
        tensors = (torch.tensor(np.array(part)) for part in parts)
        state = dict(zip(("weight", "scales", "biases"), tensors, strict=False))
        # It may fuse its multiply and add.
        check(state, config, expected, atol=1e-6, keys=("quantization", "quantization_config"))


def case_modelopt():
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
    from modelopt.torch.export.quant_utils import pack_int4_in_uint8
    from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP4QTensor, NVFP4QTensor

    def describe(algorithm, size):
        settings = {"quant_algo": algorithm, "group_size": size, "kv_cache_quant_algo": "FP8"}
        return convert_hf_quant_config_format({"quantization": settings})

    packed, scales, g = NVFP4QTensor.quantize(W, 16)
    expected = packed.dequantize(scale=scales, double_scale=g, block_sizes={-1: 16})
    state = {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": g}
    check(state, describe("NVFP4", 16), expected)

    packed, scales = MXFP4QTensor.quantize(W, 32)
    expected = packed.dequantize(scale=scales, block_sizes={-1: 32})
    state = {"weight": packed._quantized_data, "weight_scale": scales.reshape(N, -1)}
    check(state, describe("W4A16_MXFP4", 32), expected)

    scales = W.reshape(N, -1, GROUP).abs().amax(-1) / 7
    steps = scales.repeat_interleave(GROUP, 1)
    state = {"weight": pack_int4_in_uint8(W, scales, GROUP), "weight_scale": scales}
    check(state, describe("W4A16_AWQ", GROUP), (W / steps).round() * steps)

    blocks = {-1: 128, -2: 128}
    packed, scales = FP8QTensor.quantize(W, block_sizes=blocks)
    expected = packed.dequantize(scale=scales, block_sizes=blocks)
    for shape in [(2, 3), (2, 1, 3, 1)]:
        state = {"weight": packed._quantized_data, "weight_scale": scales.reshape(shape)}
        check(state, describe("FP8_PB_WO", 128), expected)


def case_transformers():
    import transformers
    from transformers.integrations import bitnet, finegrained_fp8, mxfp4

    packed = bitnet.pack_weights(torch.randint(-1, 2, (N, K), dtype=torch.int8))
    for name, kind in [("bitlinear", bitnet.BitLinear), ("autobitlinear", bitnet.AutoBitLinear)]:
        layer = kind(K, N, bias=False, dtype=torch.float32)
        state = {"weight": packed, "weight_scale": torch.tensor([0.37])}
        unpacked = {"weight": bitnet.unpack_weights(packed, torch.float32)}
        layer.load_state_dict(state | (unpacked if name == "autobitlinear" else {}))
        config = transformers.BitNetQuantConfig(linear_class=name).to_dict()
        check(state, config, layer(torch.eye(K)).detach().T, rtol=3e-7)

    blocks = torch.randint(0, 256, (2, 8, 3, 16), dtype=torch.uint8)
    scales = torch.randint(100, 150, (2, 8, 3), dtype=torch.uint8)
    expected = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT
    check(
        {"up_blocks": blocks, "up_scales": scales}, transformers.Mxfp4Config().to_dict(), expected
    )

    state = {"weight": W.to(torch.float8_e4m3fn), "weight_scale_inv": torch.rand(2, 3)}
    expected = finegrained_fp8._dequantize_fp8_weight(*state.values(), [128, 128], torch.float32)
    config = transformers.FineGrainedFP8Config().to_dict()
    check(state, config, expected)

    scales = torch.randint(100, 150, (N, K // 32), dtype=torch.uint8).view(torch.float8_e8m0fnu)
    state = {"weight": torch.randint(-128, 128, (N, K // 2), dtype=torch.int8), "scale": scales}
    expected = finegrained_fp8.Fp8Dequantize(None)._dequantize_one(*state.values(), torch.float32)
    check(state, config, expected)


ran = 0
for name, case in list(globals().items()):
    if name.startswith("case_"):
        is_there = importlib.util.find_spec(name.removeprefix("case_"))
        print(name, "runs" if is_there else "is left out", flush=True)
        ran += bool(is_there and case() is None)
assert ran
