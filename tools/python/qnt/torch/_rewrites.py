"""Replaces the ATen ops that our dialect has better forms of. torch-mlir lowers the rest."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from .. import _native
from .._arrays import NAMES
from . import _cache_ops
from ._graph import (
    DIALECT_OP,
    Builder,
    DialectOp,
    Stored,
    Unsupported,
    are_equal,
    get_arguments,
    get_stored,
    spell_element,
    to_static,
    value_of,
)
from ._ops import KERNEL_DTYPES

aten = torch.ops.aten
# These options mean nothing in our IR, and torch-mlir refuses some of their values.
PLACEMENT = {"device", "layout", "pin_memory"}
ALIASES = {aten.alias.default, aten.detach.default, aten.clone.default}
RESHAPES = {
    *(aten.view.default, aten._unsafe_view.default, aten.reshape.default),
    *(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
}
ATTENTIONS = {
    aten.scaled_dot_product_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
}


def spell_float(number: float) -> str:
    return f"0x{struct.pack('>f', number).hex()} : f32"


def spell_segments(*sizes: int) -> dict[str, str]:
    return {"operandSegmentSizes": f"array<i32: {', '.join(str(int(size)) for size in sizes)}>"}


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


def multiply(
    b: Builder, x: Node, w: Node, transposed: bool, activations: str | None
) -> Node | None:
    """`x` times `w`, or times its transpose."""
    w, is_swapped = skip_transposes(w)
    transposed, lhs, rhs = transposed != is_swapped, value_of(x), value_of(w)
    if lhs.dtype not in KERNEL_DTYPES or rhs.ndim < 2:
        return None
    if "qnt.argument" in w.meta:
        activations = activations or w.meta["qnt.argument"].activations
    if lhs.ndim == 1:
        x = b.reshape(x, lhs[None])
    if activations:
        attributes = spell_segments(1, 0, 0, 0) | spell_recipe(activations)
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


def spell_recipe(scheme: str) -> dict[str, str]:
    words = _native.spell_recipe(scheme, "", "", "").split()
    return {
        name: f"#qnt<{name} {case}>" for name, case in zip(words[::3], words[2::3], strict=True)
    }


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


def select(b: Builder, table: Node, axis: int, indices: Node) -> Node | None:
    source, stored, value = value_of(table), get_stored(table), value_of(b.anchor)
    if not source.ndim or value.ndim != source.ndim - 1 + value_of(indices).ndim:
        return None
    op = DialectOp("qnt.select", {"axis": f"{axis % source.ndim} : i64"})
    if stored and stored.layout:
        return b.op(DialectOp("qnt.lookup"), [table, indices], value)
    # The compiler moves this before the dequantization, and knows what scheme that gives.
    return b.op(op, [b.to_floats(table), indices], value)


def search(b: Builder, x: Node, axis: int | None = None, *_: Any) -> Node | None:
    source = value_of(x)
    if source.dtype not in KERNEL_DTYPES:
        return None
    x = b.to_floats(x)
    if axis is None or not source.ndim:
        x, axis = b.reshape(x, source := source.new_empty(source.numel())), 0
    name = "qnt.argmax" if b.anchor.target == aten.argmax.default else "qnt.argmin"
    op = DialectOp(name, {"axis": f"{axis % source.ndim} : i64"})
    return b.reshape(b.op(op, [x], source.argmax(axis, keepdim=True)), value_of(b.anchor))


def rewrite_update(b: Builder, cache: Node, rows: Node, starts: Node) -> Node:
    stored = get_stored(cache)
    if stored and not stored.is_quantized:
        rows = b.aten(aten._to_copy.default, rows, dtype=getattr(torch, NAMES[stored.format]))
    op = DialectOp("qnt.update", {"axis": "2 : i64"})
    return b.op(op, [cache, rows, starts], value_of(cache), stored)


def draws_numbers(node: Node) -> bool:
    if node.target in ATTENTIONS:
        return bool(get_arguments(node)["dropout_p"])
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def is_plain_attention(node: Node) -> bool:
    """Whether PyTorch's op means what `qnt.attention` does."""
    given = get_arguments(node)
    q, k, v = (value_of(given[name]) for name in ("query", "key", "value"))
    wants_more = node.target != aten.scaled_dot_product_attention.default and any(
        user.target != operator.getitem or (user.args[1] != 0 and user.users) for user in node.users
    )
    return (
        not (wants_more or given["dropout_p"])
        and q.dtype in KERNEL_DTYPES
        and q.ndim == k.ndim == v.ndim == 4
        and all(map(are_equal, k.shape[:3], v.shape[:3]))
        and are_equal(q.shape[0], k.shape[0])
        and are_equal(q.shape[1] % k.shape[1], 0)
        # PyTorch's queries are the first keys, and ours the last.
        and (not given["is_causal"] or are_equal(q.shape[2], k.shape[2]))
    )


def rewrite_attention(b: Builder, *_: Any) -> Node | None:
    node, given = b.anchor, get_arguments(b.anchor)
    if node.target in ATTENTIONS and not is_plain_attention(node):
        return None
    optional = [
        given.get("lengths"),
        given.get("attn_mask") or given.get("attn_bias"),
        given.get("sinks"),
    ]
    attributes = spell_segments(1, 1, 1, *map(bool, optional))
    if given.get("causal") or given.get("is_causal"):
        attributes["causal"] = "true"
    if given.get("window"):
        attributes["window"] = f"{given['window']} : i64"
    attributes |= {
        n: spell_float(given[n]) for n in ("scale", "softcap") if given.get(n) is not None
    }
    operands = [b.to_floats(given["query"]), given["key"], given["value"], *filter(None, optional)]
    value = value_of(node)
    result = b.op(
        DialectOp("qnt.attention", attributes),
        operands,
        value[0] if isinstance(value, tuple | list) else value,
    )
    if isinstance(value, tuple | list):
        for user in list(node.users):
            Builder(user).replace(result)
    return result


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


def count_from_start(b: Builder, x: Node, indices: list[Node | None]) -> list[Node | None] | None:
    """Indices without negative ones. None if they are masks."""
    if any(
        value_of(node).dtype not in (torch.int32, torch.int64) for node in filter(None, indices)
    ):
        return None

    def wrap(node: Node, extent: Any) -> Node:
        extent = b.extent(extent) if to_static(extent) is None else to_static(extent)
        moved = b.aten(aten.add.Scalar, node, extent)
        return b.aten(aten.where.self, b.aten(aten.lt.Scalar, node, 0), moved, node)

    return [node and wrap(node, n) for node, n in zip(indices, value_of(x).shape, strict=False)]


def rewrite_index(b: Builder, x: Node, given: list[Node | None]) -> Node | None:
    if not (indices := count_from_start(b, x, given)):
        return None
    (axis, picks), *others = [(axis, node) for axis, node in enumerate(indices) if node]
    if not others:
        return select(b, x, axis, picks)
    # Indexed axes are joined into one, which is in their place if they are neighbours.
    source, axes = value_of(x), [axis, *(other for other, _ in others)]
    if axes != list(range(axis, axes[-1] + 1)):
        return None
    for other, node in others:
        extent = source.shape[other]
        places = b.aten(
            aten.arange.default,
            n if (n := to_static(extent)) is not None else b.extent(extent),
            device=source.device,
        )
        # Selecting from the axis's own numbers checks each index.
        node = b.op(
            DialectOp("qnt.select", {"axis": "0 : i64"}), [places, node], value_of(node).long()
        )
        picks = b.aten(aten.add.Tensor, b.aten(aten.mul.Scalar, picks, places.args[0]), node)
    joined = source.new_empty(
        (
            *source.shape[:axis],
            math.prod(source.shape[axis : axes[-1] + 1]),
            *source.shape[axes[-1] + 1 :],
        )
    )
    return select(b, b.reshape(b.to_floats(x), joined), axis, picks)


def rewrite_index_put(b: Builder, x: Node, given: list[Node | None], *rest: Any) -> Node | None:
    indices = count_from_start(b, x, given)
    return b.aten(aten.index_put.default, x, indices, *rest) if indices else None


def refuse_shared_length(b: Builder, *_: Any) -> Node:
    raise Unsupported("the model takes one length for all sequences; use batch=1", [b.anchor])


REWRITES: dict[Any, Callable[..., Node | None]] = {
    aten.linear.default: rewrite_linear,
    aten.addmm.default: rewrite_addmm,
    **dict.fromkeys((aten.matmul.default, aten.mm.default, aten.bmm.default), rewrite_matmul),
    aten.embedding.default: lambda b, table, indices, *_: select(b, table, 0, indices),
    aten.index_select.default: select,
    **dict.fromkeys((aten.argmax.default, aten.argmin.default), search),
    **dict.fromkeys(RESHAPES, lambda b, x, *_: b.reshape(b.to_floats(x), value_of(b.anchor))),
    **dict.fromkeys((*ATTENTIONS, _cache_ops.attention), rewrite_attention),
    aten.maximum.default: lambda b, x, y: choose_extreme(b, "max", x, y),
    aten.minimum.default: lambda b, x, y: choose_extreme(b, "min", x, y),
    **dict.fromkeys((aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default), clamp),
    **dict.fromkeys((aten.div.Tensor_mode, aten.div.Scalar_mode), divide),
    **dict.fromkeys(
        (aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar), raise_to_power
    ),
    aten.index.Tensor: rewrite_index,
    aten.index_put.default: rewrite_index_put,
    # Our sort is always stable.
    aten.sort.stable: lambda b, x: b.aten(
        aten.sort.default, x, *map(get_arguments(b.anchor).get, ("dim", "descending"))
    ),
    _cache_ops.update: rewrite_update,
    _cache_ops.shared_length: refuse_shared_length,
}


def rewrite(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target == aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target in ALIASES:
            Builder(node).replace(node.args[0])
    graph.eliminate_dead_code()
    for node in list(graph.nodes):
        function, builder = REWRITES.get(node.target), Builder(node)
        if function and (result := function(builder, *node.args)):
            builder.replace(result)
    graph.eliminate_dead_code()
    for node in list(graph.nodes):
        if node.op == "call_function" and node.target != DIALECT_OP:
            node.kwargs = {key: value for key, value in node.kwargs.items() if key not in PLACEMENT}
            for source in filter(get_stored, node.all_input_nodes):
                node.replace_input_with(source, Builder(node).to_floats(source))


def store_as(node: Node, format: str, layout: str = "") -> None:
    if format != spell_element(value_of(node).dtype):
        node.meta["qnt.stored"] = Stored(format, layout)
