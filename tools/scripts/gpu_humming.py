"""Humming's kernels as a peer, by its own heuristics and with dependent launch."""

from __future__ import annotations

import copy
import importlib.util
from typing import Any

import torch
from gpu_harness import Launch, count_copies

HAS_HUMMING = importlib.util.find_spec("humming") is not None
INT4_BY_128 = {"dtype": "int4", "group_size": 128}
MXFP4 = {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"}
INT8, FP8 = {"dtype": "int8"}, {"dtype": "float8e4m3"}
# Its weights and activations for each of our formats.
LAYERS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "ternary": ({"dtype": "int2"}, INT8),
    "int4": ({"dtype": "int4", "group_size": 32}, {}),
    "int4/128": (INT4_BY_128, {}),
    "u4/128": ({**INT4_BY_128, "has_zero_point": True}, {}),
    "mxfp4": (MXFP4, {}),
    "nvfp4": ({"dtype": "float4e2m1", "group_size": 16, "scale_dtype": "float8e4m3"}, {}),
    "fp8": (FP8, FP8),
    "fp8/128": ({**FP8, "group_size": 128, "group_size_n": 128}, {**FP8, "group_size": 128}),
    "int8": (INT8, INT8),
    "int4/128 x int8": (INT4_BY_128, INT8),
    "int4/128 x fp8": (INT4_BY_128, FP8),
    "mxfp4 x int8": (MXFP4, INT8),
    "mxfp4 x fp8": (MXFP4, FP8),
}


def prepare_humming(
    name: str, weights: torch.Tensor, rows: int, quantizes: bool
) -> tuple[Launch, int]:
    """Unless it `quantizes` them, its activations arrive in their own format, as ours do."""
    from humming.forward import may_quant_input
    from humming.layer import HummingLayer

    (n, k), (stored, taken) = weights.shape, map(dict, LAYERS[name])
    with torch.device("cuda"):
        layer = HummingLayer(n, k, stored, dict(taken), torch_dtype=torch.bfloat16)
    layer.load_from_unquantized(weights)
    layer.transform()
    x, scales = torch.randn(rows, k, dtype=torch.bfloat16, device="cuda"), None
    wanted = (x @ weights.T).float()
    if taken and not quantizes:
        x, scales = may_quant_input(layer.humming_config, inputs=x)
    y = layer(x, input_scale=scales, use_pdl=True)
    # Rounding to 2 bits leaves little more than the signs.
    if not torch.cosine_similarity(y.float().ravel(), wanted.ravel(), 0) > 0.5:
        raise SystemExit(f"error: Humming is wrong for {name} on {n}x{k}")
    count = count_copies(layer.weight.nbytes) if rows < 512 else 2
    layers = [copy.deepcopy(layer) for _ in range(count)]
    return lambda index: layers[index](x, outputs=y, input_scale=scales, use_pdl=True), count
