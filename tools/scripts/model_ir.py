"""Writes functions in `linalg` and `qnt`, as a front end would."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

# A dynamic extent is None. A function has one, which is `%tokens`.
Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    element: str = "f32"
    scheme: str = ""

    @property
    def type(self) -> str:
        body = "".join(f"{'?' if n is None else n}x" for n in self.shape) + self.element
        if self.scheme:
            return f"!qnt.tensor<{body}, #qnt.scheme<{self.scheme}>>"
        return f"tensor<{body}>"


def spell_sizes(shape: Shape) -> str:
    return ", ".join("%tokens" for extent in shape if extent is None)


class Function:
    """Axes are named by letters, as in `einsum`."""

    def __init__(self) -> None:
        self.weights: list[Value] = []
        self.inputs: list[Value] = []
        self.arguments: list[str] = []
        self.lines: list[str] = []

    def take(self, value: Value, attributes: str = "") -> Value:
        (self.weights if "qnt.weight" in attributes else self.inputs).append(value)
        self.arguments.append(f"{value.name}: {value.type} {attributes}")
        return value

    def weight(self, name: str, shape: Shape, scheme: str = "") -> Value:
        return self.take(Value(f"%{name}", shape, "f32", scheme), f'{{qnt.weight = "{name}"}}')

    def define(self, text: str, shape: Shape, element: str = "f32", scheme: str = "") -> Value:
        """`text` is an op, up to the type of its result."""
        value = Value(f"%{len(self.lines)}", shape, element, scheme)
        self.lines.append(f"{value.name} = {text} {value.type}")
        return value

    def qnt(self, text: str, operands: Sequence[Value], like: Value, sizes: int = 0) -> Value:
        """`text` has a {} for each operand, and `sizes` uses of `%tokens`."""
        types = ", ".join([*(v.type for v in operands), *["index"] * sizes])
        text = text.format(*(v.name for v in operands))
        return self.define(f"qnt.{text} : ({types}) ->", like.shape, like.element, like.scheme)

    def reshape(self, x: Value, *shape: int | None) -> Value:
        sizes = f"sizes({spell_sizes(shape)})" * (None in shape)
        return self.qnt(f"reshape {{}} {sizes}", [x], Value("", shape), shape.count(None))

    def permute(self, x: Value, *axes: int) -> Value:
        shape = tuple(x.shape[axis] for axis in axes)
        return self.qnt(f"permute {{}} axes = {list(axes)}", [x], Value("", shape))

    def slice_last(self, x: Value, offset: int, size: int) -> Value:
        shape = (*x.shape[:-1], size)
        offsets, steps = [0] * (len(shape) - 1) + [offset], [1] * len(shape)
        sizes = ", ".join("%tokens" if n is None else str(n) for n in shape)
        text = f"slice {{}} {offsets} [{sizes}] {steps}"
        return self.qnt(text, [x], Value("", shape), shape.count(None))

    def empty(self, shape: Shape, element: str = "f32") -> Value:
        return self.define(f"tensor.empty({spell_sizes(shape)}) :", shape, element)

    def fill(self, shape: Shape, number: str) -> Value:
        return self.map("->" + "abcde"[: len(shape)], [], f"%y = arith.constant {number}", shape)

    def map(
        self,
        axes: str,
        inputs: Sequence[Value],
        body: str,
        shape: Shape,
        element: str = "f32",
        start: str = "0.0",
    ) -> Value:
        """The body's ops, between `;`, take %x0, %x1... and %sum, and define %y.

        One that names no type is of `f32`. Axes that the result lacks are reduced, from `start`.
        The axis 0 takes the only element there.
        """
        sources, result = axes.split("->")
        loops = list(dict.fromkeys(result + sources.replace(",", "").replace("0", "")))
        operands = [*sources.split(",")[: len(inputs)], result]
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(o)})>" for o in operands)
        kinds = ", ".join('"parallel"' if loop in result else '"reduction"' for loop in loops)
        out = self.fill(shape, start) if len(loops) > len(result) else self.empty(shape, element)
        names, types = ", ".join(v.name for v in inputs), ", ".join(v.type for v in inputs)
        elements = "".join(f"%x{index}: {v.element}, " for index, v in enumerate(inputs))
        ops = [op.strip() + " : f32" * (" : " not in op) for op in body.split(";")]
        text = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        text += f" ins({names} : {types})" * bool(inputs) + f" outs({out.name} : {out.type}) {{"
        text += f"\n  ^bb0({elements}%sum: {element}):"
        text = "\n    ".join([text, *ops, f"linalg.yield %y : {element}"])
        return self.define(text + "\n  } ->", shape, element)

    def apply(self, body: str, *inputs: Value) -> Value:
        """Later inputs may lack leading axes."""
        axes = "abcde"[: len(inputs[0].shape)]
        sources = ",".join(axes[len(axes) - len(v.shape) :] for v in inputs)
        return self.map(f"{sources}->{axes}", inputs, body, inputs[0].shape)

    def add(self, a: Value, b: Value) -> Value:
        return self.apply("%y = arith.addf %x0, %x1", a, b)

    def finish(self, results: Sequence[Value]) -> str:
        names, types = ", ".join(v.name for v in results), ", ".join(v.type for v in results)
        body = "\n  ".join([*self.lines, f"return {names} : {types}"])
        arguments = ",\n    ".join(self.arguments)
        return f"func.func @main(\n    {arguments})\n    -> ({types}) {{\n  {body}\n}}\n"
