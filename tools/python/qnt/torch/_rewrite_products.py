"""Linear layers and products as our matmuls, and their sums over ranks."""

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
from ._ranks import GRID
from ._routed import stack_scheme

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


def quantize(b: Builder, x: Node, activations: str | None) -> Node:
    if not activations:
        return x
    op = DialectOp("qnt.quantize", spell_segments(1, 0, 0, 0, 0) | spell_recipe(activations))
    return b.op(op, [b.to_floats(x)], value_of(x), Stored(activations))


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
    x = quantize(b, x, activations)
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


def rewrite_routed(
    b: Builder, x: Node, w: Node, experts: Node, count: int, transposed: bool, lenient: bool
) -> Node:
    activations = getattr(w.meta.get("qnt.argument"), "activations", None)
    stack, stored = (
        value_of(w).unflatten(0, (count, -1)) if value_of(w).ndim == 2 else None,
        get_stored(w),
    )
    if stack is not None:
        stored = stored and Stored(stack_scheme(stored.format, tuple(stack.shape)))
        w = b.op(DialectOp("qnt.reshape"), [w], stack, stored)
    flags = {"transpose_rhs": transposed, "lenient": lenient}
    op = DialectOp("qnt.routed_matmul", {name: "unit" for name, is_set in flags.items() if is_set})
    return b.op(op, [quantize(b, b.to_floats(x), activations), w, experts], value_of(b.anchor))


def rewrite_all_reduce(b: Builder, x: Node) -> Node:
    op = DialectOp("shard.all_reduce", {"grid": f"@{GRID}", "grid_axes": "array<i16: 0>"})
    return b.op(op, [b.to_floats(x)], value_of(x))


REWRITES: Rewrites = {
    aten.linear.default: rewrite_linear,
    aten.addmm.default: rewrite_addmm,
    torch.ops.qnt.routed_matmul.default: rewrite_routed,
    torch.ops.qnt.all_reduce.default: rewrite_all_reduce,
    **dict.fromkeys((aten.matmul.default, aten.mm.default, aten.bmm.default), rewrite_matmul),
}
