"""Ops that move, pick or find elements."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.fx import Node

from ._graph import (
    Builder,
    DialectOp,
    Rewrites,
    get_arguments,
    get_stored,
    to_static,
    value_of,
)
from ._ops import KERNEL_DTYPES

aten = torch.ops.aten
RESHAPES = {
    *(aten.view.default, aten._unsafe_view.default, aten.reshape.default),
    *(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
}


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


def as_operand(b: Builder, extent: Any) -> Node | int:
    static = to_static(extent)
    return b.extent(extent) if static is None else static


def count_from_start(b: Builder, x: Node, indices: list[Node | None]) -> list[Node | None] | None:
    """Indices without negative ones. None if they are masks."""
    if any(
        value_of(node).dtype not in (torch.int32, torch.int64) for node in filter(None, indices)
    ):
        return None

    def wrap(node: Node, extent: Any) -> Node:
        moved = b.aten(aten.add.Scalar, node, as_operand(b, extent))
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
        extent = as_operand(b, source.shape[other])
        places = b.aten(aten.arange.default, extent, device=source.device)
        # Selecting from the axis's own numbers checks each index.
        node = b.op(
            DialectOp("qnt.select", {"axis": "0 : i64"}), [places, node], value_of(node).long()
        )
        picks = b.aten(aten.add.Tensor, b.aten(aten.mul.Scalar, picks, extent), node)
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


def rewrite_stable_sort(b: Builder, x: Node) -> Node:
    """torch-mlir lacks it, and our sort is always stable."""
    given = get_arguments(b.anchor)
    return b.aten(aten.sort.default, x, given["dim"], given["descending"])


REWRITES: Rewrites = {
    **dict.fromkeys(RESHAPES, lambda b, x, *_: b.reshape(b.to_floats(x), value_of(b.anchor))),
    aten.embedding.default: lambda b, table, indices, *_: select(b, table, 0, indices),
    aten.index_select.default: select,
    aten.index.Tensor: rewrite_index,
    aten.index_put.default: rewrite_index_put,
    **dict.fromkeys((aten.argmax.default, aten.argmin.default), search),
    aten.sort.stable: rewrite_stable_sort,
}
