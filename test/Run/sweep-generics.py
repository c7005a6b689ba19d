# REQUIRES: numpy
# RUN: %python %s %targets
"""Chains of `linalg.generic` with random loops and maps, on numbers whose sums are exact."""

import numpy as np
from cases import sweep, targets
from compare import assert_same_bits
from draw import pick, some_axes
from programs import Program
from schemes import DTYPES

ELEMENTS = ["i8", "i16", "i32", "i64", "f32", "f32", "f16", "bf16"]
INTEGER_COMBINERS = ["addi", "muli", "xori", "andi", "maxsi", "minui", "subi"]
PLACES = ["{a}"] * 8 + ["0", "2", "{a} + {b}", "{a} * 2", "{a} * 3 + {b} + 1", "{last} - {a}"]
PLACES += ["{a} floordiv 2", "{a} mod 3"]


def draw_argument(rng, program, shape, element=None):
    data = rng.integers(-5, 6, shape).astype(DTYPES[element or pick(rng, ELEMENTS)])
    return program.argument(data, some_axes(rng, len(shape)))


class Generic:
    """Its loops are those of a source, in another order."""

    def __init__(self, rng, program, source, shape):
        self.rng, self.program, self.lines = rng, program, []
        order = rng.permutation(len(shape)).tolist()
        self.extents = [shape[order.index(loop)] for loop in range(len(shape))]
        self.operands, self.places = [source], [[f"d{loop}" for loop in order]]

    def pick(self, options):
        return pick(self.rng, options)

    def argument(self, shape, element):
        return draw_argument(self.rng, self.program, shape, element)

    def add_input(self):
        places, shape = [], []
        for _ in range(self.rng.integers(len(self.extents) + 1)):
            a, b = self.rng.integers(len(self.extents), size=2)
            form, last = self.pick(PLACES), self.extents[a] - 1
            places.append(form.format(a=f"d{a}", b=f"d{b}", last=last))
            needed = last + 1 if form == "{a}" else 3 * last + self.extents[b] + 3
            shape.append(self.pick([1, 1, 3]) if form == "0" else needed)
        if np.prod(shape) < 100_000:
            self.operands.append(self.argument(shape, self.pick(ELEMENTS)))
            self.places.append(places)

    def add(self, text):
        self.lines.append(f"%t{len(self.lines)} = {text}")
        return f"%t{len(self.lines) - 1}"

    def convert(self, value, source, kind):
        if source == kind:
            return value
        if "f" in source + kind:
            op = "fptosi" if "f" in source else "sitofp"
        elif "index" in (source, kind):
            op = "index_cast"
        else:
            op = "extsi" if int(source[1:]) < int(kind[1:]) else "trunci"
        return self.add(f"arith.{op} {value} : {source} to {kind}")

    def apply(self, op, a, b, kind="i32"):
        b = self.add(f"arith.constant {b} : {kind}") if isinstance(b, int) else b
        return self.add(f"arith.{op} {a}, {b} : {kind}")

    def draw_position(self):
        """It may wrap around on its way through a narrow integer."""
        at = self.add(f"linalg.index {self.rng.integers(len(self.extents))} : index")
        kind = self.pick(["i8", "i32", "i32", "i64"])
        at = self.apply("muli", self.convert(at, "index", kind), self.pick([1, 1, -1, 7]), kind)
        return self.convert(self.apply("addi", at, self.pick([0, 100]), kind), kind, "i32")

    def draw_term(self):
        """An `i32` under 8."""
        terms = [self.convert(f"%e{n}", v.element, "i32") for n, v in enumerate(self.operands)]
        if self.extents and self.rng.random() < 0.4:
            terms.append(self.draw_position())
        if self.rng.random() < 0.3:
            table = self.argument((256,), self.pick(ELEMENTS))
            at = self.pick([self.apply("andi", terms[-1], 255), self.apply("remui", terms[0], 9)])
            read = f"tensor.extract {table.name}[{self.convert(at, 'i32', 'index')}] : {table.type}"
            terms.append(self.convert(self.add(read), table.element, "i32"))
        term = terms[0]
        for other in terms[1:]:
            term = self.apply(self.pick(["addi", "subi", "xori"]), term, other)
        return self.apply("remsi", term, 8)

    def finish(self):
        """The result, and its shape."""
        loops = range(len(self.extents))
        reduced = some_axes(self.rng, len(loops)) if self.rng.random() < 0.5 else []
        kept = [int(loop) for loop in self.rng.permutation(loops) if loop not in reduced]
        element, shape = self.pick(ELEMENTS), [self.extents[loop] for loop in kept]
        result = self.convert(self.draw_term(), "i32", element)
        if reduced or self.rng.random() < 0.2:
            exact = ["maximumf", "minnumf"] + ["addf"] * 2 * (element == "f32")
            combiner = self.pick(exact if "f" in element else INTEGER_COMBINERS)
            result = self.apply(combiner, *self.rng.permutation([result, "%out"]), element)
        start = self.argument(shape, element)
        heading = ", ".join(f"d{loop}" for loop in loops)
        places = [*self.places, [f"d{loop}" for loop in kept]]
        maps = ", ".join(f"affine_map<({heading}) -> ({', '.join(p)})>" for p in places)
        kinds = ", ".join('"reduction"' if loop in reduced else '"parallel"' for loop in loops)
        elements = ", ".join(f"%e{n}: {v.element}" for n, v in enumerate(self.operands))
        names, types = zip(*((v.name, v.type) for v in self.operands), strict=True)
        lines = [
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
            f"ins({', '.join(names)} : {', '.join(types)}) outs({start.name} : $T) {{",
            f"^bb0({elements}, %out: {element}):",
            *self.lines,
            f"linalg.yield {result} : {element} }} -> $T",
        ]
        return self.program.upstream("\n    ".join(lines), start.shape, element), shape


def check(rng):
    shape = [pick(rng, [1, 2, 3, 5]) for _ in range(rng.integers(5))]
    for axis in rng.permutation(len(shape))[: 1 + (len(shape) < 3)]:
        shape[axis] = pick(rng, [1, 8, 17, 33, 70])
    program = Program()
    value = draw_argument(rng, program, shape)
    for _ in range(rng.integers(1, 4)):
        generic = Generic(rng, program, value, shape)
        for _ in range(rng.integers(3)):
            generic.add_input()
        value, shape = generic.finish()
    flags = pick(rng, targets())
    program.returns(value)
    assert_same_bits(program.run(*flags), program.reference(), f"{flags}\n{program}")


sweep(check, 100)
