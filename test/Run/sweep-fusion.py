# REQUIRES: numpy
# RUN: %python %s %root/tools/scripts %targets
"""What kernels take in of the ops around them changes no result.

Matmuls get small whole numbers and scales that are powers of two, so their sums are exact.
"""

import math
import sys

import numpy as np
from cases import draw_targets, sweep
from compare import assert_same_bits
from draw import pick
from programs import Text

sys.path.append(sys.argv.pop(1))
from model_ir import Function, Value

POWERS = "scale = ue8m0, store = "
WEIGHTS = [
    f"value = q4f, level = block<[32]>, {POWERS}packed_u32",
    f"value = q8s, level = block<[*]>, {POWERS}native",
    f"value = q2s, level = tensor, {POWERS}packed_u32",
    f"value = q2s, level = tensor, {POWERS}packed_base3",
    f"value = e2m3, level = block<[32]>, {POWERS}packed_u32",
    f"value = u4, level = block<[16, 32]>, {POWERS}packed_u32, mode = zero_point",
]


class Chain(Function):
    def __init__(self, rng):
        super().__init__()
        self.rng, self.arrays = rng, []
        self.count = pick(rng, [1, 3, 40])

    def integers(self, *shape, attributes=""):
        extents = [self.count if n is None else n for n in shape]
        self.arrays.append(np.float32(self.rng.integers(-3, 4, extents)))
        return self.take(Value(f"%a{len(self.arrays)}", shape), attributes)

    def regroup(self, x):
        rest = math.prod(x.shape[1:])
        first = pick(self.rng, [n for n in (1, 2, 3, 4) if rest % n == 0])
        return self.reshape(
            x,
            x.shape[0],
            *pick(self.rng, [(rest,), (first, rest // first), (first, 1, rest // first)]),
        )

    def turn(self, x):
        axes = [0, *map(int, 1 + self.rng.permutation(len(x.shape) - 2)), len(x.shape) - 1]
        return self.permute(
            self.permute(x, *axes[1:-1], 0, axes[-1]),
            len(axes) - 2,
            *range(len(axes) - 2),
            len(axes) - 1,
        )

    def cut(self, x):
        axis = self.rng.integers(1, len(x.shape))
        shape, offsets, steps = list(x.shape), [0] * len(x.shape), [1] * len(x.shape)
        shape[axis], steps[axis] = max(shape[axis] // 2, 1), pick(self.rng, [1, 1, 1, -1, 2])
        offsets[axis] = {1: x.shape[axis] - shape[axis], -1: x.shape[axis] - 1, 2: 0}[steps[axis]]
        sizes = ", ".join("%tokens" if n is None else str(n) for n in shape)
        return self.qnt(
            f"slice {{}} {offsets} [{sizes}] {steps}",
            [x],
            Value("", tuple(shape)),
            shape.count(None),
        )

    def join(self, x):
        axis = self.rng.integers(1, len(x.shape))
        shape = tuple(2 * n if i == axis else n for i, n in enumerate(x.shape))
        return self.qnt(f"concat {{}}, {{}} axis = {axis}", [self.negate(x), x], Value("", shape))

    def negate(self, x):
        return self.apply("%y = arith.negf %x0", x)

    def add_position(self, x):
        body = f"""%i = linalg.index {self.rng.integers(len(x.shape))} : index;
            %p = arith.constant {pick(self.rng, [3, 16, 32])} : index;
            %r = arith.remui %i, %p : index;
            %w = arith.index_cast %r : index to i32; %f = arith.sitofp %w : i32 to f32;
            %y = arith.addf %x0, %f"""
        return self.limit(self.apply(body, x))

    def limit(self, x):
        """To a few whole numbers again."""
        body = """%w = arith.fptosi %x0 : f32 to i32; %p = arith.constant 4 : i32;
            %r = arith.remsi %w, %p : i32; %y = arith.sitofp %r : i32 to f32"""
        return self.apply(body, x)

    def center(self, x):
        """It has the shape of a layer norm."""
        x = self.reshape(x, x.shape[0], math.prod(x.shape[1:]))
        for term in ("%s = arith.negf %x0", "%s = arith.mulf %x0, %x0")[: self.rng.integers(1, 3)]:
            sums = self.map("tk->t", [x], f"{term}; %y = arith.addf %sum, %s", x.shape[:1])
            x = self.limit(self.map("tk,t->tk", [x, sums], "%y = arith.addf %x0, %x1", x.shape))
        return x

    def project(self, x):
        x = self.center(x) if self.rng.random() < 0.5 else x
        scheme, columns = pick(self.rng, WEIGHTS), pick(self.rng, [1, 7, 16, 48, 300])
        lhs = x
        if self.rng.random() < 0.6:
            lhs = self.qnt(
                "quantize {}",
                [x],
                Value(
                    "",
                    x.shape,
                    "f32",
                    f"value = q8s, level = block<[{pick(self.rng, ['32', '*'])}]>, {POWERS}native",
                ),
            )
        is_transposed, products = self.rng.random() < 0.8, []
        for _ in range(self.rng.integers(1, 4)):
            shape = (columns, x.shape[-1])[:: 1 if is_transposed else -1]
            floats = self.integers(*shape, attributes="{qnt.weight}")
            weights = self.qnt("quantize {}", [floats], Value("", shape, "f32", scheme))
            text = "matmul {}, {}" + " transpose_rhs" * is_transposed
            products.append(self.qnt(text, [lhs, weights], Value("", (*x.shape[:-1], columns))))
        while len(products) > 1:
            products[-2:] = [self.apply("%y = arith.subf %x0, %x1", *products[-2:])]
        return self.add_position(products[0])

    def write(self):
        x = self.integers(pick(self.rng, [None, self.count]), pick(self.rng, [24, 64, 96, 256]))
        self.lines += [
            "%c0 = arith.constant 0 : index",
            f"%tokens = tensor.dim {x.name}, %c0 : {x.type}",
        ]
        steps = [self.regroup, self.turn, self.cut, self.join, self.negate, self.add_position]
        made = [x]
        for _ in range(self.rng.integers(2, 9)):
            made.append(
                pick(self.rng, [*steps, self.regroup, self.project, self.project])(made[-1])
            )
        results = [value for value in made[1:-1] if self.rng.random() < 0.1] + made[-1:]
        return Text(self.finish(results), self.arrays, len(results))


def check(rng):
    program = Chain(rng).write()
    expected = program.reference()
    for flags in draw_targets(rng):
        assert_same_bits(program.run(*flags), expected, f"{flags}\n{program}")


sweep(check, 80)
