# REQUIRES: numpy
# RUN: %python %s %targets
"""Matmuls of plain floats, in both orders, on each family of kernels and past its edges."""

import itertools

import numpy as np
from cases import run_cases
from compare import assert_within_matmul_bound
from numpy.testing import assert_array_equal
from programs import Program
from schemes import FLOATS

# Batch axes, M, N, K, and the dynamic axes of both sides' matrices.
SHAPES = [((), 1, 72, 520, []), ((), 13, 45, 131, []), ((), 150, 264, 328, [])]
SHAPES += [((2,), 1, 83, 2603, [])]
SHAPES += [((), 70, 136, 200, [0, 1]), ((), 40, 21, 77, [0, 1]), ((2,), 140, 136, 72, [])]


def multiply(program, x, w, transposed, dynamic=()):
    """`w` is [K, N]."""
    axes = [x.ndim - 2 + axis for axis in dynamic]
    lhs = program.argument(x, axes)
    rhs = program.argument(np.ascontiguousarray(w.mT if transposed else w), axes)
    shape = (*lhs.shape[:-1], None if dynamic else w.shape[-1])
    program.returns(program.matmul(lhs, rhs, shape, transposed))


def case_values(flags):
    rng = np.random.default_rng(0)
    elements = ["f32", "f16", "bf16"] if "--target=cuda" in flags else ["f32", "bf16"]
    for element in elements:
        program, operands = Program(), []
        for (batch, m, n, k, dynamic), transposed in itertools.product(SHAPES, (True, False)):
            x = rng.standard_normal((*batch, m, k)).astype(FLOATS[element])
            w = rng.standard_normal((*batch, k, n)).astype(FLOATS[element])
            multiply(program, x, w, transposed, dynamic)
            operands.append((np.float32(x), np.float32(w)))
        for product, (x, w) in zip(program.run(*flags), operands, strict=True):
            assert_within_matmul_bound(product, x, w, f"{element} {x.shape} {w.shape}")


def case_specials(flags):
    """What isn't finite stays in its own batch, row and column, though tiles reach past K."""
    x, w = np.ones((2, 130, 40), "f4"), np.ones((2, 40, 136), "f4")
    x[0, 1, 0], w[1, 0, 2], w[1, 39, 3], w[0, 39, 5] = np.inf, np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        expected = np.einsum("bmk,bkn->bmn", x, w)
    program = Program()
    for element, transposed in itertools.product(("f32", "f16"), (True, False)):
        multiply(program, x.astype(FLOATS[element]), w.astype(FLOATS[element]), transposed)
    multiply(program, x[0, :, :0], w[0, :0], False, [0, 1])
    *products, empty = program.run(*flags)
    for product in products:
        assert_array_equal(product, expected)
    assert_array_equal(empty, np.zeros((130, 136)))


run_cases(globals())
