"""A decoding step in PyTorch, as fast as its own kernels make it.

Weights are int4pack in groups of 128, with Q, K and V as one matrix, and gate and up as another.
Attention is cuDNN's over just the live keys of a static cache, and all else is compiled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

GROUP = 128
# Past the usual limit of shapes, a function would silently run uncompiled.
torch._dynamo.config.recompile_limit = 64
Function = TypeVar("Function", bound=Callable[..., Any])


def fuse(function: Function) -> Function:
    return cast(Function, torch.compile(function, dynamic=False))


def draw(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


class Linear:
    def __init__(self, n: int, k: int) -> None:
        codes = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, device="cuda")
        self.codes = torch._convert_weight_to_int4pack(codes, 8)
        self.scales = draw(k // GROUP, n, 2) / (8 * k**0.5)

    def __call__(self, x: Tensor) -> Tensor:
        return torch._weight_int4pack_mm(x, self.codes, GROUP, self.scales)


@fuse
def add_and_normalize(x: Tensor, change: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
    x = x + change
    return x, rms_norm(x, gains.shape, gains)


@fuse
def normalize(x: Tensor, gains: Tensor) -> Tensor:
    return rms_norm(x, gains.shape, gains)


@fuse
def rotate_and_append(qkv: Tensor, angles: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """`keys` and `values` are the new token's places in the caches."""
    batch, groups, width = keys.shape
    heads = qkv.view(batch, -1, width)
    turned = torch.cat([-heads[..., width // 2 :], heads[..., : width // 2]], -1)
    rotated = heads * angles[0] + turned * angles[1]
    keys.copy_(rotated[:, -2 * groups : -groups])
    values.copy_(heads[:, -groups:])
    return rotated[:, : -2 * groups, None].contiguous()


@fuse
def activate(both: Tensor, gains: Tensor | None) -> Tensor:
    """With `gains` it is BitNet's, and else Llama's."""
    gate, up = both.chunk(2, -1)
    if gains is None:
        return silu(gate) * up
    return rms_norm(gate.relu().square() * up, gains.shape, gains)


class TorchDecoder:
    def __init__(self, config: Any, batch: int, capacity: int) -> None:
        hidden, inner = config.hidden_size, config.intermediate_size
        width, groups = hidden // config.num_attention_heads, config.num_key_value_heads
        shapes = [(hidden + 2 * groups * width, hidden), (hidden, hidden)]
        shapes += [(2 * inner, hidden), (hidden, inner)]
        count = config.num_hidden_layers
        self.layers = [[Linear(*shape) for shape in shapes] for _ in range(count)]
        self.caches = [[draw(batch, groups, capacity, width) for _ in "kv"] for _ in range(count)]
        self.table, self.head = draw(config.vocab_size, hidden), Linear(config.vocab_size, hidden)
        self.gains, self.angles = draw(hidden), draw(2, width)
        self.inner_gains = draw(inner) if config.model_type == "bitnet" else None
        self.token = torch.zeros(batch, dtype=torch.int64, device="cuda")

    def step(self, length: int) -> Tensor:
        x = self.table[self.token]
        change = torch.zeros_like(x)
        for (qkv, output, gate_and_up, down), caches in zip(self.layers, self.caches, strict=True):
            x, normal = add_and_normalize(x, change, self.gains)
            places = [cache[:, :, length - 1] for cache in caches]
            queries = rotate_and_append(qkv(normal), self.angles, *places)
            keys, values = (cache[:, :, :length] for cache in caches)
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                seen = scaled_dot_product_attention(queries, keys, values, enable_gqa=True)
            seen = seen.reshape(x.shape)
            if self.inner_gains is not None:
                seen = normalize(seen, self.gains)
            x, normal = add_and_normalize(x, output(seen), self.gains)
            change = down(activate(gate_and_up(normal), self.inner_gains))
        return self.head(add_and_normalize(x, change, self.gains)[1])
