"""Cutting a graph into stages, which we and PyTorch run in turn."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from .._panels import describe_store
from . import _ops
from ._graph import get_arguments, to_static, value_of
from ._importer import can_compute
from ._rewrite_attention import ATTENTIONS, is_plain_attention
from ._rewrites import draws_numbers

aten = torch.ops.aten
DTYPES = {*_ops.KERNEL_DTYPES, torch.bool, torch.int8, torch.int16, torch.int32, torch.int64}
# The ops whose lowerings test/Python/torch-backend-ops.py holds against PyTorch's own results.
TESTED = """
    _softmax _unsafe_view abs add addmm alias amax amin arange argmax argmin atan avg_pool2d
    bitwise_and bitwise_not bitwise_or bitwise_xor bmm cat ceil clamp clone constant_pad_nd
    convert_element_type convolution copy cos cosh cumsum div embedding eq erf exp expand expm1 flip
    floor full full_like gather ge gt hardtanh index index_put index_select isinf isnan le
    leaky_relu lift_fresh_copy log log1p log2 logical_and logical_not logical_or lt max
    max_pool2d_with_indices maximum mean min minimum mm mul ne neg permute pow relu remainder repeat
    round rsqrt scalar_tensor select sigmoid sign sin sinh slice slice_scatter sort split_with_sizes
    sqrt squeeze sub sum tan tanh topk trunc unsqueeze view where
""".split()


def is_size(node: Node) -> bool:
    """Compiled code computes these again, from its arguments."""
    value = value_of(node)
    return isinstance(value, torch.SymInt) and can_compute(value.node.expr)


def find_obstacle_in_values(node: Node, device: torch.device) -> str:
    for value in tree_leaves([value_of(source) for source in (node, *node.all_input_nodes)]):
        if isinstance(value, torch.SymFloat | torch.SymBool):
            return "it takes a number that is known only as it runs"
        if isinstance(value, torch.Tensor):
            if value.layout != torch.strided or value.device != device:
                return f"it has a tensor that isn't dense, or isn't on {device}"
            if value.dtype not in DTYPES:
                return f"it has a tensor of {value.dtype}"
            if 0 in map(to_static, value.shape):
                return "it has an empty tensor"
        extents = value.shape if isinstance(value, torch.Tensor) else [value]
        if not all(can_compute(n.node.expr) for n in extents if isinstance(n, torch.SymInt)):
            return "an extent depends on data, or on a float"
    return ""


def find_obstacle(node: Node, device: torch.device) -> str:
    """Why PyTorch must run the node. Empty if it needn't."""
    target = node.target
    if target in (torch.ops.qnt.linear.default, torch.ops.qnt.dequantize.default):
        given = get_arguments(node)
        if any(part.op != "placeholder" for part in given["parts"]):
            return "its quantized weights are computed"
        is_ours = value_of(node).dtype in _ops.KERNEL_DTYPES and value_of(node).device == device
        # Panels spread a NaN of e4m3 over its block.
        if (
            "rows" in given
            and given["layout"]
            and (given["rows"] is None or describe_store(given["scheme"]).is_e4m3)
        ):
            return "it reads weights that are laid out for a product"
        return "" if is_ours else f"it isn't of 16 or 32 bits, or isn't on {device}"
    if target in ATTENTIONS:
        return "" if is_plain_attention(node) else "qnt.attention lacks one of its options"
    if not isinstance(target, torch._ops.OpOverload):
        return "it is no op of ATen"
    if draws_numbers(node):
        return "it draws random numbers"
    if target._schema.is_mutable:
        return "it changes an input that other stages read"
    if target.namespace not in ("aten", "prims") or target._opname not in TESTED:
        return "it has no tested lowering"
    if target in (aten.index.Tensor, aten.index_put.default) and any(
        index and value_of(index).dtype == torch.bool for index in node.args[1]
    ):
        return "a mask picks its elements"
    rounds = target._opname == "remainder" or node.kwargs.get("rounding_mode") == "floor"
    if rounds and value_of(node).is_floating_point():
        return "kernels have no remainder of floats"
    return find_obstacle_in_values(node, device)


def is_view(node: Node) -> bool:
    source = node.args[0] if node.target == operator.getitem else node
    return (
        bool(getattr(source.target, "is_view", False)) or source.target == aten._unsafe_view.default
    )


def assign_stages(graph: Graph, left: dict[Node, str]) -> dict[Node, int]:
    """Ours are the odd stages, and each node is in the first that it can be.

    A view that PyTorch would see joins `left`, with no reason, since it must alias its base.
    """
    while True:
        stages: dict[Node, int] = {}
        last_effect = 0
        for node in graph.nodes:
            is_ours = node.op == "call_function" and node not in left
            sources = [s for s in node.all_input_nodes if not (is_ours and is_size(s))]
            stage = max((stages[source] for source in sources), default=0)
            if node.op == "call_function" and node.is_impure():
                stage = max(stage, last_effect)
            if node.op == "output" or node.target == aten.copy_.default:
                stage = max(stages.values(), default=0)
            stages[node] = stage + (stage % 2 != is_ours)
            if node.op == "call_function" and node.is_impure():
                last_effect = stages[node]
        count = len(left)
        for node in reversed(graph.nodes):
            if (
                node not in left
                and is_view(node)
                and any(user in left or stages[user] != stages[node] for user in node.users)
            ):
                whole = node.args[0] if node.target == operator.getitem else node
                left |= dict.fromkeys(
                    [whole, *(u for u in whole.users if u.target == operator.getitem)], ""
                )
        if len(left) == count:
            return stages


def list_left(graph: Graph, device: torch.device, refused: dict[Any, str]) -> dict[Node, str]:
    """The nodes for PyTorch, with the reasons. Those that only do bookkeeping have none."""
    left: dict[Node, str] = {}
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        if node.target == operator.getitem:
            if node.args[0] in left or node.args[0].op != "call_function":
                left[node] = ""
        elif not any(isinstance(value, torch.Tensor) for value in tree_leaves(value_of(node))):
            left[node] = ""
        elif reason := refused.get(node.name) or find_obstacle(node, device):
            left[node] = reason
    return left
