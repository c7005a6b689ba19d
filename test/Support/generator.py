"""Whole random programs, in which every result has the same bits on every target."""

from dataclasses import dataclass, replace

import numpy as np
from draw import (
    draw_calibration,
    draw_floats,
    draw_rounding,
    draw_scheme,
    draw_store,
    pick,
    some_axes,
)
from layouts import add_move, draw_move
from programs import FLOATS, Program, Scheme, Value, hide

WIDE = ["f32", "f32", "f16", "bf16"]


@dataclass(frozen=True)
class Known:
    """A value, and the shape that it has at run time."""

    value: Value
    shape: tuple


class Generator:
    def __init__(self, rng):
        self.rng, self.program = rng, Program()

    def pick(self, *options):
        return pick(self.rng, options)

    def source(self, shape, dynamic=None):
        """An argument, a weight or a constant."""
        data = draw_floats(self.rng, shape, self.pick(*WIDE))
        if dynamic is None:
            # NumPy's gather broadcasts any extent of 1, and ours only static ones.
            dynamic = [axis for axis in some_axes(self.rng, len(shape)) if shape[axis] != 1]
        if not dynamic and data.size < 3000 and self.rng.random() < 0.25:
            return Known(self.program.constant(data), shape)
        return Known(self.program.argument(data, dynamic, self.rng.random() < 0.3), shape)

    def quantize(self, plain, scheme=None):
        scheme = scheme or draw_scheme(self.rng, len(plain.shape))
        options = f"{draw_calibration(self.rng, scheme)} {draw_rounding(self.rng)}"
        return self.program.quantize(plain, scheme, options)

    def as_quantized(self, value):
        return value if value.scheme else self.quantize(value)

    def as_plain(self, value, element=None):
        element = element or (self.pick(*WIDE) if value.scheme else value.element)
        if value.scheme:
            return self.program.dequantize(value, element)
        return value if value.element == element else self.program.cast(value, element)

    def apply(self, op, *operands):
        first = operands[0]
        text = f"{op} {', '.join(v.name for v in operands)} : $T"
        return self.program.upstream(text, first.shape, first.element)

    def splat(self, number, like):
        scalar = self.program.upstream(f"arith.constant {number:e} : {like.element}", ())
        sizes = [self.program.dim(like, a) for a, n in enumerate(like.shape) if n is None]
        extents = f"[{', '.join(sizes)}]" if sizes else ""
        text = f"tensor.splat {scalar.name}{extents} : $T"
        return self.program.upstream(text, like.shape, like.element)

    def step_codec(self, known):
        value = known.value
        return replace(known, value=self.as_plain(value) if value.scheme else self.quantize(value))

    def step_store(self, known):
        value = self.as_quantized(known.value)
        store = draw_store(self.rng, value.scheme.value, len(known.shape))
        return replace(
            known, value=self.program.change_store(value, value.scheme.stored_as(*store))
        )

    def step_cast(self, known):
        narrow = self.program.cast(self.as_plain(known.value), self.pick(*FLOATS))
        return replace(known, value=self.as_plain(narrow, self.pick(*WIDE)))

    def step_arithmetic(self, known):
        value = self.as_plain(known.value, "f32")
        op = self.pick("addf", "subf", "mulf", "divf", "maximumf", "negf")
        dynamic = [axis for axis, extent in enumerate(value.shape) if extent is None]
        others = [self.source(known.shape, dynamic).value] if op != "negf" else []
        others = [self.as_plain(other, "f32") for other in others]
        return replace(known, value=self.apply(f"arith.{op}", value, *others))

    def step_move(self, known):
        move = draw_move(self.rng, known.shape)
        shape = move.apply(*map(np.zeros, [known.shape, *move.other_shapes])).shape
        hides_one = any(n == 1 != k for n, k in zip(known.shape, known.value.shape, strict=True))
        if np.prod(shape) > 50_000 or len(shape) > 4 or (move.name == "gather" and hides_one):
            return known
        value = self.as_quantized(known.value)
        others = [self.quantize(self.source(s).value, value.scheme) for s in move.other_shapes]
        return Known(add_move(self.rng, self.program, move, [value, *others], shape), shape)

    def with_unit_scales(self, plain, shape, values):
        """Codes of few bits, with scales of 1 or 2."""
        value = self.pick(*values)
        block = self.pick((), ("*",), (16,), (32,), (128,), (7,))
        scheme = Scheme(value, block, *draw_store(self.rng, value, len(shape)))
        dynamic = [a for a, n in enumerate(scheme.storage(plain.shape)[1][1]) if n is None]
        scales = np.float32(self.rng.integers(1, 3, scheme.storage(shape)[1][1]))
        is_weight = self.rng.random() < 0.8
        given = {"scales": self.program.argument(scales, dynamic, is_weight)}
        return self.program.quantize(plain, scheme, given=given)

    def step_matmul(self, known):
        """On small integers, whose sums are exact in any order."""
        if len(known.shape) < 2 or known.shape[-1] > 2000:
            return known
        lhs = self.as_plain(known.value, "f32")
        lhs = self.apply("arith.minnumf", lhs, self.splat(6, lhs))
        lhs = self.apply("math.floor", self.apply("arith.maxnumf", lhs, self.splat(-6, lhs)))
        if self.rng.random() < 0.5:
            lhs = self.with_unit_scales(lhs, known.shape, ["q8s", "q8s", "q4f", "e4m3"])
        else:
            lhs = self.as_plain(lhs, self.pick(*WIDE))
        columns, transposed = self.pick(1, 5, 16, 40, 64), self.rng.random() < 0.6
        weights = np.float32(self.rng.integers(-4, 5, (known.shape[-1], columns)))
        weights = np.ascontiguousarray(weights.T if transposed else weights)
        rhs = self.program.argument(weights, some_axes(self.rng, 2), self.rng.random() < 0.7)
        rhs = self.with_unit_scales(
            rhs, weights.shape, ["q2s", "q2s", "q4f", "e2m1", "q8s", "e4m3"]
        )
        shape = (*known.shape[:-1], columns)
        dynamic = [axis for axis, extent in enumerate(lhs.shape[:-1]) if extent is None]
        product = self.program.matmul(lhs, rhs, hide(shape, dynamic), transposed)
        # The order of a sum decides the sign of a zero.
        return Known(self.apply("arith.addf", product, self.splat(0.5, product)), shape)

    def keep_type(self, known, depth):
        """Some steps that end in the type that they began with."""
        like = known.value
        steps = [self.step_codec, self.step_store, self.step_cast, self.step_arithmetic]
        steps += [lambda inner: self.step_control(inner, depth + 1)] * (depth < 2)
        for _ in range(self.rng.integers(3)):
            known = self.pick(*steps)(known)
        if like.scheme and known.value.scheme != like.scheme:
            return self.quantize(self.as_plain(known.value), like.scheme)
        return known.value if like.scheme else self.as_plain(known.value, like.element)

    def step_control(self, known, depth=0):
        lines, given, kind = self.program.lines, known.value, known.value.type
        count = self.program.index(self.rng.integers(4)).name
        zero, one = (self.program.upstream(f"arith.constant {n} : index", ()).name for n in (0, 1))
        name, form = f"%v{len(lines)}", self.pick("if", "for", "while")
        inner = replace(known, value=replace(given, name=f"{name}_carried"))
        carried, index = inner.value.name, f"{name}_index"
        if form == "if":
            lines.append(f"{index} = arith.cmpi ugt, {count}, {one} : index")
            lines.append(f"{name} = scf.if {index} -> {kind} {{")
            lines.append(f"scf.yield {self.keep_type(known, depth).name} : {kind} }} else {{")
            lines.append(f"scf.yield {self.keep_type(known, depth).name} : {kind} }}")
        elif form == "for":
            lines.append(
                f"{name} = scf.for {index} = {zero} to {count} step {one} "
                f"iter_args({carried} = {given.name}) -> {kind} {{"
            )
            lines.append(f"scf.yield {self.keep_type(inner, depth).name} : {kind} }}")
        else:
            lines.append(
                f"{name}, {name}_end = scf.while ({carried} = {given.name}, {index} = {zero}) "
                f": ({kind}, index) -> ({kind}, index) {{\n"
                f"  {name}_more = arith.cmpi ult, {index}, {count} : index\n"
                f"  scf.condition({name}_more) {carried}, {index} : {kind}, index\n"
                f"  }} do {{ ^bb0({carried}: {kind}, {index}: index):\n"
                f"  {name}_next = arith.addi {index}, {one} : index"
            )
            result = self.keep_type(inner, depth).name
            lines.append(f"scf.yield {result}, {name}_next : {kind}, index }}")
        return replace(known, value=replace(given, name=name))


def draw_program(rng):
    generator = Generator(rng)
    shape = [pick(rng, [1, 2, 3, 8, 17]) for _ in range(pick(rng, [0, 1, 2, 2, 2, 2, 3]))]
    if shape:
        shape[-1] = pick(rng, [0, 1, 7, 16, 32, 40, 64, 100, 128, 259])
    made = [generator.source(tuple(shape))]
    names = ["codec", "codec", "store", "cast", "arithmetic", "move", "move", "matmul", "control"]
    for _ in range(rng.integers(2, 7)):
        before = made[-1] if rng.random() < 0.8 else pick(rng, made)
        made.append(getattr(generator, f"step_{pick(rng, names)}")(before))
    results = [known.value for known in made[:-1] if rng.random() < 0.25]
    return generator.program.returns(*results, made[-1].value)
