"""Graphs of ATen ops, in which some nodes stand for ops of our own dialect."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from .. import _native
from .._arrays import element_of
from .._ops import plain, quantized

# No kernel is behind these. torch-mlir passes them on, and they are then replaced.
torch.library.define("qnt::dialect_op", "(Tensor[] operands) -> Tensor")
torch.library.define("qnt::extent", "() -> SymInt")
DIALECT_OP, EXTENT = torch.ops.qnt.dialect_op.default, torch.ops.qnt.extent.default

LIBRARIES = tuple(f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parent))


@dataclass(frozen=True)
class Stored:
    """How a value is held, where PyTorch takes it for plain floats."""

    # A float type, or a scheme.
    format: str
    layout: str = ""

    @property
    def is_quantized(self) -> bool:
        return self.format.startswith("#")


@dataclass(frozen=True)
class Argument:
    name: str
    is_weight: bool = False
    # The number of the result that lives in it.
    result: int | None = None
    # The scheme of the activations that are multiplied by it.
    activations: str | None = None


@dataclass(frozen=True)
class DialectOp:
    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    # Whether its last operands are the result's dynamic extents.
    takes_sizes: bool = False


class Unsupported(_native.Error):
    """Says what is lacking, and for which nodes if that is known."""

    def __init__(self, reason: str, nodes: Sequence[Node] = ()) -> None:
        what = ", ".join(dict.fromkeys(map(describe, nodes))) or "the graph"
        super().__init__(f"can't compile {what}: {reason}")
        self.reason, self.nodes = reason, nodes


def value_of(node: Node) -> Any:
    """The node's fake tensor, or its symbolic number."""
    return node.meta.get("val")


def get_stored(node: Node) -> Stored | None:
    stored: Stored | None = node.meta.get("qnt.stored")
    return stored


def to_static(extent: Any) -> int | None:
    expression = extent.node.expr if isinstance(extent, torch.SymInt) else extent
    return None if getattr(expression, "free_symbols", None) else int(expression)


def are_equal(a: Any, b: Any) -> bool:
    """Whether two extents always are. Unlike `==`, it adds no guard."""
    return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(a == b))


def has_shape(value: torch.Tensor, shape: Sequence[Any]) -> bool:
    return value.ndim == len(shape) and all(map(are_equal, value.shape, shape))


def spell_element(dtype: torch.dtype) -> str:
    return "i1" if dtype == torch.bool else element_of(dtype)


def store_as(node: Node, format: str) -> None:
    if format != spell_element(value_of(node).dtype):
        node.meta["qnt.stored"] = Stored(format)


def spell_segments(*sizes: int) -> dict[str, str]:
    return {"operandSegmentSizes": f"array<i32: {', '.join(str(int(size)) for size in sizes)}>"}


def spell_type(node: Node) -> str:
    value, stored = value_of(node), get_stored(node)
    shape = ["?" if extent is None else extent for extent in map(to_static, value.shape)]
    if stored and stored.is_quantized:
        return quantized(shape, stored.format, stored.layout)
    return plain(shape, stored.format if stored else spell_element(value.dtype))


@functools.lru_cache(4096)
def find_own_line(stack: str) -> tuple[str, int] | None:
    """The innermost line of a traceback that is neither PyTorch's nor ours."""
    frames = [(path, int(line)) for path, line in re.findall(r'File "(.+?)", line (\d+)', stack)]
    own = [frame for frame in frames if not frame[0].startswith(LIBRARIES)]
    return (own or frames)[-1] if frames else None


def find_line(node: Node) -> tuple[str, int] | None:
    return find_own_line(node.meta.get("stack_trace") or "")


def name_op(node: Node) -> str:
    """What PyTorch calls the op that the node came from."""
    target = node.meta.get("qnt.origin", node.target)
    is_op = isinstance(target, torch._ops.OpOverload | str)
    return str(target if is_op else getattr(target, "__name__", target))


def describe(node: Node) -> str:
    line = find_line(node)
    return name_op(node) + (f" at {line[0]}:{line[1]}" if line else "")


def get_arguments(node: Node) -> dict[str, Any]:
    """Those of an ATen op, by their names and with their defaults."""
    formals = node.target._schema.arguments
    given = dict(zip((formal.name for formal in formals), node.args, strict=False))
    return {formal.name: formal.default_value for formal in formals} | given | dict(node.kwargs)


class Builder:
    """Adds nodes before one, whose place in the source they get."""

    def __init__(self, anchor: Node) -> None:
        self.anchor = anchor

    def _add(self, target: Any, arguments: tuple[Any, ...], value: Any, **options: Any) -> Node:
        anchor = self.anchor
        with anchor.graph.inserting_before(anchor):
            node = anchor.graph.call_function(target, arguments, options)
        node.meta = {"val": value, "stack_trace": anchor.meta.get("stack_trace")}
        node.meta["qnt.origin"] = anchor.meta.get("qnt.origin", anchor.target)
        return node

    def aten(self, op: Any, *arguments: Any, **options: Any) -> Node:
        values = torch.fx.map_arg(arguments, value_of)
        with torch._guards.detect_fake_mode([values, value_of(self.anchor)]):
            return self._add(op, arguments, op(*values, **options), **options)

    def extent(self, value: torch.SymInt) -> Node:
        return self._add(EXTENT, (), value)

    def op(
        self, op: DialectOp, operands: Sequence[Node], value: Any, stored: Stored | None = None
    ) -> Node:
        node = self._add(DIALECT_OP, (list(operands),), value)
        node.meta |= {"qnt.op": op, "qnt.stored": stored}
        return node

    def to_floats(self, node: Node) -> Node:
        """The value as PyTorch sees it."""
        stored = get_stored(node)
        if not stored:
            return node
        name = "qnt.dequantize" if stored.is_quantized else "qnt.cast"
        return self.op(DialectOp(name), [node], value_of(node))

    def reshape(self, node: Node, value: Any) -> Node:
        return self.op(DialectOp("qnt.reshape", takes_sizes=True), [node], value)

    def elementwise(self, name: str, *operands: Any) -> Node:
        """One of upstream's ops, on tensors or numbers that take the anchor's shape and type."""
        aten, value, spread = torch.ops.aten, value_of(self.anchor), []
        for operand in operands:
            if isinstance(operand, Node) and isinstance(value_of(operand), torch.Tensor):
                operand = self.to_floats(operand)
            else:
                operand = self.aten(
                    aten.scalar_tensor.default, operand, dtype=value.dtype, device=value.device
                )
            if value_of(operand).dtype != value.dtype:
                operand = self.aten(aten._to_copy.default, operand, dtype=value.dtype)
            if not has_shape(value_of(operand), value.shape):
                operand = self.op(DialectOp("qnt.expand", takes_sizes=True), [operand], value)
            spread.append(operand)
        return self.op(DialectOp(name), spread, value)

    def replace(self, result: Node) -> None:
        self.anchor.replace_all_uses_with(result)
        self.anchor.graph.erase_node(self.anchor)


# For each op, a function from a `Builder` and its arguments to its replacement, if it has one.
Rewrites = dict[Any, Callable[..., Node | None]]
