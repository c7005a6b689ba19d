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
from programs import Program, Value, hide
from schemes import FLOATS, Scheme

WIDE = ["f32", "f32", "f16", "bf16"]


@dataclass(frozen=True)
class Known:
    """A value, and the shape that it has at run time."""

    value: Value
    shape: tuple


class Generator:
    def __init__(self, rng):
        self.rng, self.program = rng, Program()
        # What must be returned, for its assertion to be compiled.
        self.checked = []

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

    def scalar(self, number, element):
        return self.program.upstream(f"arith.constant {number:e} : {element}", ()).name

    def splat(self, number, like, axes=None):
        """With the extents of the given axes of `like`, or of all."""
        axes = range(len(like.shape)) if axes is None else axes
        sizes = [self.program.dim(like, axis) for axis in axes if like.shape[axis] is None]
        extents = f"[{', '.join(sizes)}]" if sizes else ""
        text = f"tensor.splat {self.scalar(number, like.element)}{extents} : $T"
        return self.program.upstream(text, tuple(like.shape[axis] for axis in axes), like.element)

    def structured(self, op, source, start, rest):
        text = f"linalg.{op} ins({source.name} : {source.type}) outs({start.name} : $T) {rest}"
        return self.program.upstream(text, start.shape, start.element)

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

    def step_transpose(self, known):
        if len(known.shape) < 2:
            return known
        value, axes = self.as_plain(known.value), self.rng.permutation(len(known.shape)).tolist()
        start = self.splat(0, value, axes)
        value = self.structured("transpose", value, start, f"permutation = {axes}")
        return Known(value, tuple(known.shape[axis] for axis in axes))

    def step_reduce(self, known):
        """A maximum, which no order changes. It may be spread out again, and subtracted."""
        value, axes = self.as_plain(known.value), sorted(some_axes(self.rng, len(known.shape)))
        if not axes:
            return known
        kept = [axis for axis in range(len(known.shape)) if axis not in axes]
        along = f"dimensions = {list(map(int, axes))}"
        peak = self.structured("reduce {arith.maximumf}", value, self.splat(-9, value, kept), along)
        if self.rng.random() < 0.4:
            return Known(peak, tuple(known.shape[axis] for axis in kept))
        spread = self.structured("broadcast", peak, value, along)
        return replace(known, value=self.apply("arith.subf", value, spread))

    def step_pad(self, known):
        if not known.shape:
            return known
        value = self.as_plain(known.value)
        low, high = self.rng.integers(3, size=(2, len(known.shape))).tolist()
        shape = tuple(map(sum, zip(low, known.shape, high, strict=True)))
        dynamic = [axis for axis, extent in enumerate(value.shape) if extent is None]
        position = ", ".join(f"%at{axis}: index" for axis in range(len(shape)))
        text = (
            f"tensor.pad {value.name} low{low} high{high} {{ ^bb0({position}):\n"
            f"  tensor.yield {self.scalar(1.5, value.element)} : {value.element} }}"
            f" : {value.type} to $T"
        )
        return Known(self.program.upstream(text, hide(shape, dynamic), value.element), shape)

    def step_window(self, known):
        """Takes evenly spaced elements, and may put their negatives back."""
        if not known.shape or 0 in known.shape:
            return known
        value, extents = self.as_plain(known.value), np.array(known.shape)
        offsets, steps = self.rng.integers(extents), self.rng.integers(1, 3, len(extents))
        shape = tuple((self.rng.integers(-((offsets - extents) // steps)) + 1).tolist())
        window = f"{offsets.tolist()} {list(shape)} {steps.tolist()}"
        text = f"tensor.extract_slice {value.name}{window} : {value.type} to $T"
        part = self.program.upstream(text, shape, value.element)
        if self.rng.random() < 0.5:
            return Known(part, shape)
        part = self.apply("arith.negf", part)
        text = f"tensor.insert_slice {part.name} into {value.name}{window} : {part.type} into $T"
        return replace(known, value=self.program.upstream(text, value.shape, value.element))

    def step_assertion(self, known):
        value = self.as_plain(known.value, "f32")
        loops = ", ".join(f"d{axis}" for axis in range(len(known.shape)))
        each = f"affine_map<({loops}) -> ({loops})>"
        kinds = ", ".join(['"parallel"'] * len(known.shape))
        body = (
            "{ ^bb0(%element: f32, %unused: f32):\n"
            f"  %holds = arith.cmpf une, %element, {self.scalar(1.234567e-21, 'f32')} : f32\n"
            '  cf.assert %holds, "never drawn"\n'
            "  %twice = arith.addf %element, %element : f32\n"
            f"  linalg.yield %twice : f32 }} -> {value.type}"
        )
        op = f"generic {{indexing_maps = [{each}, {each}], iterator_types = [{kinds}]}}"
        checked = self.structured(op, value, value, body)
        self.checked.append(self.apply("arith.negf", checked))
        return replace(known, value=self.checked[-1])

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
    upstream = ["transpose", "reduce", "pad", "window", "assertion"]
    for _ in range(rng.integers(2, 8)):
        before = made[-1] if rng.random() < 0.8 else pick(rng, made)
        name = pick(rng, upstream if rng.random() < 0.25 else names)
        made.append(getattr(generator, f"step_{name}")(before))
    results = [known.value for known in made[:-1] if rng.random() < 0.25]
    return generator.program.returns(*results, *generator.checked, made[-1].value)
