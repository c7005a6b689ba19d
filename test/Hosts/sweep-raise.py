# REQUIRES: numpy
# RUN: %python %s %targets
"""Spells quantized products out in `linalg`, in random ways. The interpreter runs them as they are.

Each must be raised, and give the interpreter's result: its very bits, where that is integers.
"""

import numpy as np
from cases import draw_targets, sweep
from compare import assert_same_bits
from draw import pick
from programs import Program


class Speller(Program):
    def __init__(self, rng):
        super().__init__()
        self.rng, self.origin = rng, pick(rng, ["compile", "load", "call"])

    def weight(self, array):
        if self.origin == "compile":
            return self.constant(array)
        return self.argument(array, weight=self.origin == "load")

    def empty(self, like, element):
        sizes = [self.dim(like, axis) for axis, n in enumerate(like.shape) if n is None]
        return self.upstream(f"tensor.empty({', '.join(sizes)}) : $T", like.shape, element)

    def map(self, op, element, *operands):
        """The operands broadcast to the first."""
        out, rank = self.empty(operands[0], element), len(operands[0].shape)
        loops = [f"d{axis}" for axis in range(rank)]
        maps = []
        for value in *operands, out:
            axes = zip(loops[rank - len(value.shape) :], value.shape, strict=True)
            places = ", ".join("0" if n == 1 and value is not out else d for d, n in axes)
            maps.append(f"affine_map<({', '.join(loops)}) -> ({places})>")
        names = [f"%e{index}" for index in range(len(operands))]
        typed = ", ".join(f"{n}: {v.element}" for n, v in zip(names, operands, strict=True))
        types = element if len(operands) > 1 else f"{operands[0].element} to {element}"
        text = f"""linalg.generic {{indexing_maps = [{", ".join(maps)}],
            iterator_types = {["parallel"] * rank}}}
            ins({", ".join(v.name for v in operands)} : {", ".join(v.type for v in operands)})
            outs({out.name} : $T) {{
          ^bb0({typed}, %o: {element}):
            %r = arith.{op} {", ".join(names)} : {types}
            linalg.yield %r : {element}
          }} -> $T"""
        return self.upstream(text.replace("'", '"'), out.shape, element)

    def reshape(self, value, shape):
        flat = (int(np.prod(shape)),)
        axes = list(range(len(value.shape)))
        text = f"tensor.collapse_shape {value.name} [{axes}] : {value.type} into $T"
        value = self.upstream(text, flat, value.element)
        text = f"{value.name} [{list(range(len(shape)))}] output_shape {list(shape)}"
        return self.upstream(
            f"tensor.expand_shape {text} : {value.type} into $T", shape, value.element
        )

    def integers(self, low, high, shape, make=None):
        return (make or self.weight)(self.rng.integers(low, high, shape).astype("u1").view("i1"))

    def nibbles(self, shape):
        packed = self.integers(0, 256, (*shape[:-1], shape[-1] // 2, 1))
        halves = [
            self.map(op, "i8", packed, self.constant(np.int8(number)))
            for op, number in (("andi", 15), ("shrui", 4))
        ]
        text = f"dim({len(shape)}) {halves[0].name}, {halves[1].name}"
        text = f"tensor.concat {text} : ({halves[0].type}, {halves[1].type}) -> $T"
        return self.reshape(self.upstream(text, (*packed.shape[:-1], 2), "i8"), shape)

    def shift(self, codes, grid, make, is_unsigned):
        """Integers of `i32`, less any zero points."""
        widen = "extui" if is_unsigned else "extsi"
        values = self.map(widen, "i32", codes)
        if self.rng.random() < 0.3:
            return values
        zeros = self.integers(0, pick(self.rng, [1, 16, 256]), grid, make)
        return self.map("subi", "i32", values, self.map(widen, "i32", zeros))

    def scale(self, values, grid, make):
        floats = self.map("sitofp", "f32", values)
        for op in pick(
            self.rng, [["mulf"], ["mulf"], ["divf"], ["mulf", "addf"], ["subf", "mulf"]]
        ):
            floats = self.map(op, "f32", floats, make(np.float32(self.rng.random(grid) + 0.5)))
        return floats

    def contract(self, name, operands, like, element, attributes=""):
        start = self.constant(np.array(pick(self.rng, [0, 0, 3]), f"{element[0]}4"))
        scalar = self.upstream(f"tensor.extract {start.name}[] : {start.type}", ())
        out = self.empty(like, element)
        text = f"linalg.fill ins({scalar.name} : {element}) outs({out.name} : $T) -> $T"
        out = self.upstream(text, like.shape, element)
        given = f"{', '.join(v.name for v in operands)} : {', '.join(v.type for v in operands)}"
        text = f"linalg.{name} {attributes} ins({given}) outs({out.name} : $T) -> $T"
        return self.upstream(text, like.shape, element)


def draw_matmul(p, rng):
    m, n = pick(rng, [1, 3, 17, 40]), pick(rng, [1, 5, 48])
    is_float = rng.random() < 0.55
    k = pick(rng, [32, 128, 192] if is_float else [2, 64, 130, 2500])
    group = pick(rng, [16, 32, k]) if is_float else k
    dynamic = [0] * (rng.random() < 0.3)
    shape = n, k // group, group
    grid = pick(rng, [(), (n, 1, 1), (n, k // group, 1)])
    is_packed = rng.random() < 0.4
    codes = p.nibbles(shape) if is_packed else p.integers(0, pick(rng, [2, 16, 256, 256]), shape)
    w = p.shift(codes, grid, p.weight, is_packed or rng.random() < 0.4)
    w = p.reshape(p.scale(w, grid, p.weight) if is_float else w, (n, k))
    empty = p.upstream("tensor.empty() : $T", (k, n), w.element)
    text = f"linalg.transpose ins({w.name} : {w.type}) outs({empty.name} : $T) permutation = [1, 0]"
    w = p.upstream(text, (k, n), w.element)

    def make(array):
        return p.argument(array, dynamic if array.ndim else ())

    if is_float and rng.random() < 0.3:
        x = make(np.float32(rng.standard_normal((m, k))))
    else:
        grid = pick(rng, [(), (m, 1)])
        x = p.shift(p.integers(0, 256, (m, k), make), grid, make, rng.random() < 0.5)
        x = p.scale(x, grid, make) if is_float else x
    return p.contract("matmul", [x, w], make(np.zeros((m, n), "f4")), w.element)


def draw_named(p, rng):
    """Their zero points are any integers, and the sums wrap around."""
    zeros = [
        p.argument(np.int32(pick(rng, [0, -128, 7, 1 << 30])), is_scalar=True) for _ in range(2)
    ]
    name, left, right, result = pick(
        rng,
        [
            ("quantized_matmul", (9, 1100), (1100, 20), (9, 20)),
            ("quantized_batch_matmul", (2, 5, 40), (2, 40, 7), (2, 5, 7)),
            ("conv_2d_nhwc_hwcf_q", (2, 6, 7, 9), (3, 2, 9, 5), (2, 4, 6, 5)),
            ("conv_2d_nchw_fchw_q", (1, 16, 5, 5), (20, 16, 3, 3), (1, 20, 3, 3)),
        ],
    )
    # The least codes make the greatest sums.
    low, high = pick(rng, [(0, 256), (128, 131)])
    sides = [p.integers(low, high, left, p.argument), p.integers(low, high, right)]
    return p.contract(name, sides + zeros, p.argument(np.zeros(result, "f4")), "i32")


def draw_convolution(p, rng):
    image = p.integers(0, 256, (1, 16, 5, 6), p.argument)
    image = p.scale(p.shift(image, (), p.argument, rng.random() < 0.5), (), p.argument)
    zero = p.upstream("arith.constant 0.0 : f32", ())
    text = f"""tensor.pad {image.name} low[0, 0, 1, 1] high[0, 0, 1, 1] {{
      ^bb0(%i: index, %j: index, %k: index, %l: index):
        tensor.yield {zero.name} : f32
      }} : {image.type} to $T"""
    image, grid = p.upstream(text, (1, 16, 7, 8)), pick(rng, [(), (20, 1, 1, 1)])
    w = p.scale(p.shift(p.integers(0, 256, (20, 16, 3, 3)), grid, p.weight, False), grid, p.weight)
    like = p.argument(np.zeros((1, 20, 5, 6), "f4"))
    return p.contract("conv_2d_nchw_fchw", [image, w], like, "f32")


def check(rng):
    program = Speller(rng)
    draw = pick(rng, [draw_matmul] * 4 + [draw_named, draw_convolution])
    program.returns(draw(program, rng))
    raised = str(program.after("--qnt-raise-quantized"))
    assert "qnt.matmul" in raised and "reduction" not in raised, f"it was left\n{program}"
    (expected,) = program.reference()
    for flags in draw_targets(rng):
        (actual,) = program.run(*flags)
        if expected.dtype == np.int32:
            assert_same_bits([actual], [expected], f"{flags}\n{program}")
        else:
            error = np.abs(actual - expected).max() / np.abs(expected).max(initial=1)
            assert error < 2e-5, f"{flags} is off by {error}\n{program}"


sweep(check, 60)
