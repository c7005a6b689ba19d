"""Custom ops, through which autograd and torch.compile see the kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _panels
from .._arrays import home_of
from .._ops import to_floats
from .._products import get_product, multiply, prepare
from .._tensor import Held, QuantizedTensor

KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


@torch.library.custom_op("qnt::linear", mutates_args=())
def linear(
    x: torch.Tensor,
    parts: Sequence[torch.Tensor],
    shape: Sequence[int],
    scheme: str,
    activations: str | None,
    layout: str,
    transposed: bool,
) -> torch.Tensor:
    """`x` times the transposed weights, which are given as their storage or in a `layout`."""
    home, held = home_of(x), Held(tuple(parts), tuple(shape), scheme, layout)
    floats = to_floats(home, x)
    product = get_product(home, held.shape, scheme, transposed, floats.dtype, activations)
    return product.run(product.export(held), floats).to(x.dtype)


@linear.register_fake
def _infer_product(
    x: torch.Tensor,
    parts: Any,
    shape: Sequence[int],
    scheme: str,
    activations: Any,
    layout: str,
    transposed: bool,
) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], shape[0 if transposed else 1]))


@torch.library.custom_op("qnt::dequantize", mutates_args=())
def dequantize(
    parts: Sequence[torch.Tensor],
    shape: Sequence[int],
    scheme: str,
    layout: str,
    dtype: torch.dtype,
    rows: torch.Tensor | None,
) -> torch.Tensor:
    """All of a matrix, or the rows that a tensor of indices picks."""
    held = Held(tuple(parts), tuple(shape), scheme, layout)
    computed = dtype if dtype in KERNEL_DTYPES else torch.float32
    if rows is None:
        return _panels.dequantize(held, computed).to(dtype)
    picked = rows.reshape(-1).long()
    # Raises what an embedding does for an index out of range, without waiting for a GPU.
    torch.embedding(parts[0].new_empty((shape[0], 1), dtype=torch.uint8), picked)
    return _panels.dequantize_rows(held, picked, computed).to(dtype).reshape(*rows.shape, shape[1])


@dequantize.register_fake
def _infer_dequantized(
    parts: Any, shape: Sequence[int], scheme: str, layout: str, dtype: torch.dtype, rows: Any
) -> torch.Tensor:
    return parts[0].new_empty(shape if rows is None else (*rows.shape, shape[1]), dtype=dtype)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    _, parts, ctx.shape, ctx.scheme, _, ctx.layout, ctx.transposed = inputs
    ctx.save_for_backward(*parts)


def _differentiate(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    parts = list(ctx.saved_tensors)
    weight = dequantize(parts, ctx.shape, ctx.scheme, ctx.layout, gradient.dtype, None)
    return gradient @ (weight if ctx.transposed else weight.T), [None] * len(parts), *[None] * 5


linear.register_autograd(_differentiate, setup_context=_remember)


def autocast(x: torch.Tensor) -> torch.Tensor:
    """What autocast makes of an operand of `F.linear`."""
    kind = x.device.type
    if x.dtype in KERNEL_DTYPES and torch.is_autocast_enabled(kind):
        return x.to(torch.get_autocast_dtype(kind))
    return x


def can_call_directly(x: torch.Tensor) -> bool:
    """The dispatcher costs more than a small product, so plain inference goes around it."""
    return not (
        torch.compiler.is_compiling()
        or type(x) is not torch.Tensor
        or x.requires_grad
        or x.dtype not in KERNEL_DTYPES
        or torch._C._is_tracing()
    )


def matmul(
    x: torch.Tensor, tensor: QuantizedTensor, transposed: bool, activations: str | None
) -> torch.Tensor:
    """`qnt.matmul`, where autocast or autograd may apply."""
    home = home_of(x)
    x = to_floats(home, autocast(x))
    held = prepare(tensor, transposed, x.dtype, activations)
    if not (x.requires_grad and torch.is_grad_enabled()):
        return multiply(x, held, transposed, activations)
    parts = [home.adopt(part) for part in held.parts]
    return linear(x, parts, held.shape, held.scheme, activations, held.layout, transposed)
