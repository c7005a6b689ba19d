"""Elementwise ops whose lowerings in torch-mlir differ from PyTorch's."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from ._graph import (
    Builder,
    Rewrites,
    get_arguments,
    value_of,
)
from ._ops import KERNEL_DTYPES

aten = torch.ops.aten


def choose_extreme(b: Builder, kind: str, x: Any, y: Any) -> Node:
    """`kind` is min or max. torch-mlir's would drop a NaN."""
    dtype = value_of(b.anchor).dtype
    suffix = "imumf" if dtype.is_floating_point else "si" if dtype.is_signed else "ui"
    return b.elementwise(f"arith.{kind}{suffix}", x, y)


def clamp(b: Builder, x: Node, *_: Any) -> Node:
    _, low, high = get_arguments(b.anchor).values()
    x = x if low is None else choose_extreme(b, "max", x, low)
    return x if high is None else choose_extreme(b, "min", x, high)


def divide(b: Builder, x: Node, y: Any) -> Node | None:
    """torch-mlir would take integers through f64."""
    dtype, mode = value_of(b.anchor).dtype, b.anchor.kwargs["rounding_mode"]
    if dtype.is_floating_point or not dtype.is_signed:
        return None
    return b.elementwise("arith.floordivsi" if mode == "floor" else "arith.divsi", x, y)


def raise_to_power(b: Builder, x: Any, exponent: Any) -> Node | None:
    """torch-mlir would compute in f64, or refuse integers."""
    dtype = value_of(b.anchor).dtype
    if not isinstance(exponent, Node) and exponent in (2, 3):
        square = b.elementwise("arith.mulf" if dtype.is_floating_point else "arith.muli", x, x)
        return square if exponent == 2 else b.aten(aten.mul.Tensor, square, x)
    if dtype not in KERNEL_DTYPES:
        return None
    if not isinstance(exponent, Node) and exponent in (0.5, -0.5):
        return b.elementwise("math.sqrt" if exponent > 0 else "math.rsqrt", x)
    return b.elementwise("math.powf", x, exponent)


REWRITES: Rewrites = dict.fromkeys(
    (aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default), clamp
)
REWRITES |= dict.fromkeys((aten.div.Tensor_mode, aten.div.Scalar_mode), divide)
REWRITES |= dict.fromkeys(
    (aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar), raise_to_power
)
REWRITES[aten.maximum.default] = lambda b, x, y: choose_extreme(b, "max", x, y)
REWRITES[aten.minimum.default] = lambda b, x, y: choose_extreme(b, "min", x, y)
