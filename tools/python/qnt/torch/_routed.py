"""Custom ops that multiply each row by the experts that were chosen for it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._arrays import NumPy, Shape, element_of, home_of
from .._functions import Kernel, Source, get_kernel
from .._ops import plain, quantized
from .._panels import PANEL_ROWS, arrange, describe_panels
from .._products import spell_activations
from .._tensor import Held
from ._weight import QuantizedWeight


@torch.library.custom_op("qnt::routed_matmul", mutates_args=())
def multiply(
    x: torch.Tensor,
    weight: torch.Tensor,
    experts: torch.Tensor,
    count: int,
    transposed: bool,
    lenient: bool,
) -> torch.Tensor:
    """For weights of floats. A trace sees this op, whatever the weights are."""
    matrices = weight.view(count, -1, weight.shape[-1])
    rows = (x[:, None] if x.ndim == 2 else x).expand(*experts.shape, -1)
    y = x.new_zeros((*experts.shape, matrices.shape[1 if transposed else 2]))
    for expert in experts.unique().tolist():
        if not lenient or 0 <= expert < count:
            chosen, matrix = experts == expert, matrices[expert].to(x.dtype)
            y[chosen] = rows[chosen] @ (matrix.T if transposed else matrix)
    return y


@multiply.register_fake
def _infer_product(
    x: torch.Tensor,
    weight: torch.Tensor,
    experts: torch.Tensor,
    count: int,
    transposed: bool,
    *_: Any,
) -> torch.Tensor:
    columns = weight.shape[:-1].numel() // count if transposed else weight.shape[-1]
    return x.new_empty((*experts.shape, columns))


@functools.lru_cache(64)
def stack_scheme(scheme: str, stack: Shape) -> str:
    """The scheme of a tall matrix once it is reshaped into a stack of experts."""
    return _native.reshape_scheme(scheme, (stack[0] * stack[1], stack[2]), stack)


@functools.lru_cache(64)
def compile_product(
    home: NumPy,
    stack: Shape,
    scheme: str,
    layout: str,
    rank: int,
    element: str,
    activations: str | None,
    lenient: bool,
) -> Kernel:
    """It takes panels as a stack of experts, and a store as one tall matrix."""
    rows, w = (*"?" * (rank - 1), stack[2]), quantized(stack, scheme, layout)
    x, y = plain(rows, element), plain((*"??", stack[1]), element)
    first, lhs, kind = spell_activations(rows, element, activations)
    given, rhs = w, "%w"
    if not layout:
        tall = (stack[0] * stack[1], stack[2])
        given, rhs, w = quantized(tall, scheme), "%s", quantized(stack, stack_scheme(scheme, stack))
        first += f"\n%s = qnt.reshape %w : ({given}) -> {w}"
    text = f"""func.func @product(%x: {x}, %w: {given}, %e: tensor<?x?xi64>) -> {y} {{
  {first}
  %y = qnt.routed_matmul {lhs}, {rhs}, %e transpose_rhs {"lenient" * lenient}
      : ({kind}, {w}, tensor<?x?xi64>) -> {y}
  return %y : {y}
}}"""
    return get_kernel(Source(text), home.chip)


@torch.library.custom_op("qnt::routed_linear", mutates_args=())
def multiply_codes(
    x: torch.Tensor,
    parts: Sequence[torch.Tensor],
    shape: Sequence[int],
    scheme: str,
    layout: str,
    activations: str | None,
    experts: torch.Tensor,
    count: int,
    lenient: bool,
) -> torch.Tensor:
    home, held = home_of(x), Held(tuple(parts), tuple(shape), scheme, layout)
    stack = (count, shape[0] // count, shape[1])
    # Each expert must start a panel.
    if layout and stack[1] % PANEL_ROWS == 0 and stack_scheme(scheme, stack) == scheme:
        specs = describe_panels(stack, scheme, layout).parts
        views = (part.view(extents) for part, (extents, _) in zip(parts, specs, strict=True))
        held = Held(tuple(views), stack, scheme, layout)
    else:
        held = arrange(held, "")
    options = (x.ndim, element_of(x.dtype), activations, lenient)
    kernel = compile_product(home, stack, scheme, held.layout, *options)
    y = x.new_empty((*experts.shape, stack[1]))
    arguments = [home.export(x), held.export(home), home.export(experts.long())]
    home.launch(kernel.native.call, arguments, None, [y])
    return y


@multiply_codes.register_fake
def _infer_from_codes(
    x: torch.Tensor,
    parts: Any,
    shape: Sequence[int],
    scheme: str,
    layout: str,
    activations: Any,
    experts: torch.Tensor,
    count: int,
    lenient: bool,
) -> torch.Tensor:
    return x.new_empty((*experts.shape, shape[0] // count))


def linear(
    x: torch.Tensor, weight: torch.Tensor, experts: torch.Tensor, count: int, lenient: bool
) -> torch.Tensor:
    """`weight` is [count x N, K]."""
    if not isinstance(weight, QuantizedWeight):
        return multiply(x, weight, experts, count, True, lenient)
    return multiply_codes(
        x, weight.get_parts(), *weight.description, weight.activations, experts, count, lenient
    )
