"""Replaces the ATen ops that our dialect has better forms of. torch-mlir lowers the rest."""

from __future__ import annotations

import torch
from torch.fx import Graph, Node

from . import (
    _rewrite_arithmetic,
    _rewrite_attention,
    _rewrite_indexing,
    _rewrite_products,
)
from ._graph import (
    DIALECT_OP,
    Builder,
    get_arguments,
    get_stored,
)

aten = torch.ops.aten
# These options mean nothing in our IR, and torch-mlir refuses some of their values.
PLACEMENT = {"device", "layout", "pin_memory"}
ALIASES = {aten.alias.default, aten.detach.default, aten.clone.default}
REWRITES = (
    _rewrite_arithmetic.REWRITES
    | _rewrite_attention.REWRITES
    | _rewrite_indexing.REWRITES
    | _rewrite_products.REWRITES
)


def draws_numbers(node: Node) -> bool:
    if node.target in _rewrite_attention.ATTENTIONS:
        return bool(get_arguments(node)["dropout_p"])
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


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
