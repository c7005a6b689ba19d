"""Linear layers and products as `qnt.matmul`."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from .. import _native
from ._graph import (
    Builder,
    DialectOp,
    Rewrites,
    Stored,
    get_arguments,
    get_stored,
    spell_segments,
    value_of,
)
from ._ops import KERNEL_DTYPES

aten = torch.ops.aten


def skip_transposes(node: Node) -> tuple[Node, bool]:
    """What a node only swaps the last two axes of, and whether it does."""
    axes = list(range(value_of(node).ndim))
    swaps = len(axes) > 1 and (
        node.target == aten.t.default
        or (
            node.target == aten.permute.default
            and [axis % len(axes) for axis in node.args[1]] == [*axes[:-2], axes[-1], axes[-2]]
        )
    )
    if not swaps:
        return node, False
    source, is_swapped = skip_transposes(node.args[0])
    return source, not is_swapped


def spell_recipe(scheme: str) -> dict[str, str]:
    words = _native.spell_recipe(scheme, "", "", "", False).split()
    return {
        name: f"#qnt<{name} {case}>" for name, case in zip(words[::3], words[2::3], strict=True)
    }


def multiply(
    b: Builder, x: Node, w: Node, transposed: bool, activations: str | None
) -> Node | None:
    """`x` times `w`, or times its transpose."""
    w, is_swapped = skip_transposes(w)
    transposed, lhs, rhs = transposed != is_swapped, value_of(x), value_of(w)
    if lhs.dtype not in KERNEL_DTYPES or rhs.ndim < 2:
        return None
    if transposed and "qnt.argument" in w.meta:
        activations = activations or w.meta["qnt.argument"].activations
    if lhs.ndim == 1:
        x = b.reshape(x, lhs[None])
    if activations:
        attributes = spell_segments(1, 0, 0, 0, 0) | spell_recipe(activations)
        x = b.op(
            DialectOp("qnt.quantize", attributes),
            [b.to_floats(x)],
            value_of(x),
            Stored(activations),
        )
    batch = torch.broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
    product = lhs.new_empty((*batch, value_of(x).shape[-2], rhs.shape[-2 if transposed else -1]))
    w = w if (stored := get_stored(w)) and stored.is_quantized else b.to_floats(w)
    y = b.op(
        DialectOp("qnt.matmul", {"transpose_rhs": "unit"} if transposed else {}), [x, w], product
    )
    return b.reshape(y, product.squeeze(-2)) if lhs.ndim == 1 else y


def rewrite_linear(b: Builder, x: Node, w: Node, bias: Node | None = None) -> Node | None:
    y = multiply(b, b.to_floats(x), w, True, b.anchor.meta.get("qnt.activations"))
    return b.aten(aten.add.Tensor, y, bias) if y and bias else y


def rewrite_matmul(b: Builder, x: Node, w: Node) -> Node | None:
    return multiply(b, b.to_floats(x), w, False, None)


def rewrite_addmm(b: Builder, bias: Node, x: Node, w: Node, *rest: Any) -> Node | None:
    options = get_arguments(b.anchor)
    y = rewrite_matmul(b, x, w)
    if y and options["alpha"] != 1:
        y = b.aten(aten.mul.Scalar, y, options["alpha"])
    if y and options["beta"] != 0:
        y = b.aten(aten.add.Tensor, y, bias, alpha=options["beta"])
    return y


REWRITES: Rewrites = {
    aten.linear.default: rewrite_linear,
    aten.addmm.default: rewrite_addmm,
    **dict.fromkeys((aten.matmul.default, aten.mm.default, aten.bmm.default), rewrite_matmul),
}
