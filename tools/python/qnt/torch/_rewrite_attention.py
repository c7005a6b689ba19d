"""Attention and writes into caches, as our ops."""

from __future__ import annotations

import operator
import struct
from typing import Any

import torch
from torch.fx import Node

from .._arrays import NAMES
from . import _cache_ops
from ._graph import (
    Builder,
    DialectOp,
    Rewrites,
    Unsupported,
    are_equal,
    get_arguments,
    get_stored,
    spell_segments,
    value_of,
)
from ._ops import KERNEL_DTYPES

aten = torch.ops.aten
ATTENTIONS = {
    aten.scaled_dot_product_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
}


def spell_float(number: float) -> str:
    return f"0x{struct.pack('>f', number).hex()} : f32"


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


def rewrite_update(b: Builder, cache: Node, rows: Node, starts: Node) -> Node:
    stored = get_stored(cache)
    if stored and not stored.is_quantized:
        rows = b.aten(aten._to_copy.default, rows, dtype=getattr(torch, NAMES[stored.format]))
    op = DialectOp("qnt.update", {"axis": "2 : i64"})
    return b.op(op, [cache, rows, starts], value_of(cache), stored)


def refuse_shared_length(b: Builder, *_: Any) -> Node:
    raise Unsupported("the model takes one length for all sequences; use batch=1", [b.anchor])


REWRITES: Rewrites = {
    **dict.fromkeys((*ATTENTIONS, _cache_ops.attention), rewrite_attention),
    _cache_ops.update: rewrite_update,
    _cache_ops.shared_length: refuse_shared_length,
}
