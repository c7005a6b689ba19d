"""Compiling one stage of a graph, and calling it with PyTorch's tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from .. import _native
from .._arrays import home_on
from .._functions import Source, get_kernel
from ._graph import Argument, Builder, Stored, get_arguments, value_of
from ._importer import blame, find_symbols, get_message, to_mlir
from ._partition import is_size
from ._threads import get_team

aten = torch.ops.aten


def list_symbols(nodes: Sequence[Node]) -> list[sympy.Symbol]:
    values = tree_leaves([value_of(node) for node in nodes])
    extents = [n for v in values for n in (v.shape if isinstance(v, torch.Tensor) else [v])]
    symbols = (s for n in extents if isinstance(n, torch.SymInt) for s in n.node.expr.free_symbols)
    return sorted(set(symbols), key=str)


def find_order(value: torch.Tensor) -> list[int] | None:
    """Its axes from the outermost in memory, unless it is row-major."""
    strides = [
        n.node.hint if isinstance(n, torch.SymInt) else n for n in (*value.stride(), *value.shape)
    ]
    strides, extents = strides[: value.ndim], strides[value.ndim :]
    if all(
        n == 1 or s == math.prod(extents[a + 1 :])
        for a, (s, n) in enumerate(zip(strides, extents, strict=True))
    ):
        return None
    return sorted(range(value.ndim), key=lambda axis: -strides[axis])


class Stage:
    """Is called with the values of `inputs`, and gives those of `outputs`.

    `writes` are nodes that copy into an input, which is donated instead.
    """

    def __init__(self, nodes: list[Node], writes: list[Node], device: torch.device) -> None:
        self.home, self.graph = home_on(device), Graph()
        self.inputs: list[Node] = []
        # For each argument, how many inputs it takes, and its shape if it is quantized.
        self.arguments: list[tuple[int, Any]] = []
        self.copies: dict[Any, Node] = {}
        members = {*nodes, *writes}
        self.outputs = [node for node in nodes if not members.issuperset(node.users)]
        self.orders = [find_order(value_of(node)) for node in self.outputs]
        self.anchor = self.graph.output(())
        with self.graph.inserting_before(self.anchor):
            for node in nodes:
                self.copies[node] = self.copy(node)
        self.take_missing_sizes(nodes)
        results = [self.copies[node] for node in self.outputs]
        # The places of the inputs that are written.
        self.written = []
        for write in writes:
            target, value = self.get(write.args[0]), self.get(write.args[1])
            target.meta["qnt.argument"] = Argument(target.name, result=len(results))
            results.append(value)
            self.written.append(self.inputs.index(write.args[0]))
        self.anchor.args = (tuple(results),)
        text = to_mlir(GraphModule({}, self.graph).graph, "main", [""] * len(results), {})
        try:
            self.kernel = get_kernel(Source(text), self.home.chip)
        except _native.Error as error:
            raise blame(nodes, str(error), get_message(error)) from None
        self.makers = [
            self.home.get_maker(*slot.parts[0]) for slot in self.kernel.results[: len(self.outputs)]
        ]

    def add_argument(self, sources: Sequence[Node], value: Any, shape: Any = None) -> Node:
        first = next(node for node in self.graph.nodes if node.op != "placeholder")
        with self.graph.inserting_before(first):
            node = self.graph.placeholder(f"input{len(self.arguments)}")
        node.meta = {"val": value, "qnt.argument": Argument(node.name)}
        self.inputs += sources
        self.arguments.append((len(sources), shape))
        return node

    def get(self, node: Node) -> Node:
        if node not in self.copies and is_size(node):
            self.copies[node] = Builder(self.anchor).extent(value_of(node))
        elif node not in self.copies:
            self.copies[node] = self.add_argument([node], value_of(node))
        return self.copies[node]

    def get_weights(self, node: Node) -> Node:
        """One argument for all the arrays of a quantized matrix."""
        given = get_arguments(node)
        key = (*given["parts"], value_of(node).dtype)
        if key not in self.copies:
            shape = tuple(given["shape"])
            self.copies[key] = self.add_argument(
                given["parts"], value_of(node).new_empty(shape), shape
            )
            self.copies[key].meta["qnt.stored"] = Stored(given["scheme"], given["layout"])
        return self.copies[key]

    def copy(self, node: Node) -> Node:
        if getattr(node.target, "namespace", "") != "qnt":
            return self.graph.node_copy(node, self.get)
        given, weights = get_arguments(node), self.get_weights(node)
        if "x" in given:
            op = aten.linear.default if given["transposed"] else aten.matmul.default
            copy = self.graph.call_function(op, (self.get(given["x"]), weights))
        elif given["rows"] is None:
            return Builder(self.anchor).to_floats(weights)
        else:
            copy = self.graph.call_function(
                aten.embedding.default, (weights, self.get(given["rows"]))
            )
        copy.meta = node.meta | {
            "qnt.activations": given.get("activations"),
            "qnt.origin": node.target,
        }
        return copy

    def take_missing_sizes(self, nodes: list[Node]) -> None:
        """Passes as numbers those that no argument's shape shows."""
        known = find_symbols(self.graph.find_nodes(op="placeholder"))
        numbers = {
            value_of(n).node.expr: n
            for n in nodes[0].graph.find_nodes(op="placeholder")
            if is_size(n)
        }
        for symbol in list_symbols(list(self.graph.nodes)):
            if symbol not in known and symbol in numbers:
                self.add_argument([numbers[symbol]], value_of(numbers[symbol]))

    def __call__(self, *values: Any) -> list[torch.Tensor]:
        home, given = self.home, list(values)
        for place in self.written:
            given[place] = given[place].contiguous()
            torch.autograd.graph.increment_version(values[place])
        arguments: list[Any] = []
        remaining = iter(given)
        for (count, shape), value in zip(self.arguments, remaining, strict=False):
            if shape:
                rest = (next(remaining) for _ in range(count - 1))
                arguments.append((shape, *map(home.export, (value, *rest))))
            else:
                arguments.append(np.array(value) if type(value) is int else home.export(value))
        call = self.kernel.native.call
        if home.chip:
            results = home.launch(call, arguments, None, self.makers)
        else:
            results = call(arguments, None, self.makers, None, get_team())
        for place in self.written:
            if given[place] is not values[place]:
                values[place].copy_(given[place])
        # PyTorch's part of the graph was traced with these strides.
        return [
            result
            if order is None
            else torch.empty_permuted(
                result.shape, order, dtype=result.dtype, device=result.device
            ).copy_(result)
            for result, order in zip(results, self.orders, strict=False)
        ]
