"""Humming's kernels as a peer, by its own heuristics and with dependent launch."""

from __future__ import annotations

import copy
import functools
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


def prepare_humming_experts(stacks: list[torch.Tensor], routes: list[torch.Tensor]) -> Launch:
    """Only its two matmuls, with their tables of rows given: no routing, gating or sum."""
    from humming.layer import HummingLayer
    from humming.testing.data import generate_moe_tensors
    from humming.tune import get_heuristics_config

    (tokens, choices), calls = routes[0].shape, []
    for weights, top_k in zip(stacks, (choices, 1), strict=True):
        count, n, k = weights.shape
        padding = {"pad_n_to_multiple": 256, "pad_k_to_multiple": 128}
        with torch.device("cuda"):
            layer = HummingLayer(
                n, k, dict(MXFP4), {}, num_experts=count, torch_dtype=torch.bfloat16, **padding
            )
        layer.load_from_unquantized(weights)
        layer.transform()
        tuning = get_heuristics_config(layer.humming_config, tokens * choices, gemm_type="indexed")
        x = weights.new_empty((tokens * choices // top_k, k)).normal_()
        options = {"outputs": x.new_empty((tokens * choices, n)), "top_k": top_k, "use_pdl": True}
        options |= {"compute_config": {"gemm_type": "indexed"}, "tuning_config": tuning}
        names = ("sorted_ids", "expert_ids", "num_tokens_padded")
        tables = [
            generate_moe_tensors(route, count, "indexed", tuning["block_shape"][0])[2:]
            for route in routes
        ]
        calls.append(
            [
                functools.partial(layer, x, **options, **dict(zip(names, own, strict=True)))
                for own in tables
            ]
        )
        wanted = x[0] @ weights[routes[0][0, 0]].T
        if not torch.cosine_similarity(calls[-1][0]()[0], wanted, 0) > 0.9:
            raise SystemExit("error: Humming is wrong for experts")
    return lambda number: [own[number]() for own in calls]
