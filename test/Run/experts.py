# REQUIRES: numpy
# RUN: %python %s %targets
"""Routed matmuls: bad indices, many rows on each family of kernels, and fused layers."""

import numpy as np
from cases import run_cases
from compare import assert_same_bits, assert_within_matmul_bound
from programs import Program
from schemes import FLOATS, INT4, INT8, TERNARY

RNG = np.random.default_rng(0)


def build(experts, scheme=INT4, activations=None, element="f32", count=4, dynamic=()):
    x = RNG.standard_normal((len(experts), 256)).astype(FLOATS[element])
    program = Program()
    lhs = program.argument(x, dynamic)
    lhs = program.quantize(lhs, activations) if activations else lhs
    rhs = program.argument(RNG.standard_normal((count, 144, 256), "f4"), weight=True)
    rhs = program.quantize(rhs, scheme) if scheme else program.cast(rhs, element)
    index = program.argument(np.int32(experts), dynamic)
    shape = (*index.shape, 144)
    floats = [program.dequantize(v) if v.scheme else program.cast(v, "f32") for v in (lhs, rhs)]
    return program.returns(program.routed(lhs, rhs, index, shape), *floats)


def case_bad_indices_are_errors(flags):
    for tokens, bad, count in (1, 4, 4), (1, -1, 4), (40, 4, 4), (40, -7, 4), (2, 0, 0):
        experts = np.zeros((tokens, 2))
        experts[-1, -1] = bad
        program = build(experts, count=count)
        for message in program.error(*flags), program.error("--target=reference"):
            assert f"index {bad} is out of range" in message, message


def case_many_rows_repeat_and_keep_the_bound(flags):
    """One expert has several tiles of rows, one has a single row, and one none."""
    experts = RNG.choice([0, 3], (300, 2), p=[0.8, 0.2])
    experts[17, 1] = 1
    for scheme, activations, element, dynamic in [
        (INT4, None, "bf16", ()),
        (INT4, None, "f32", (0,)),
        (INT8, INT8, "f32", (0,)),
        (TERNARY, INT8, "f32", ()),
        (None, None, "bf16", ()),
    ]:
        program = build(experts, scheme, activations, element, dynamic=dynamic)
        y, x, w = program.run(*flags)
        rounded = FLOATS[element] if element == "bf16" else None
        for expert in 0, 1, 3:
            rows, choices = np.nonzero(experts == expert)
            assert_within_matmul_bound(
                y[rows, choices], x[rows], w[expert].T, str(program), rounded=rounded
            )
        assert_same_bits(program.run(*flags)[:1], [y])


def case_portable_loops_agree(flags):
    program = build(RNG.integers(0, 4, (5, 2)))
    portable = program.after("--qnt-to-linalg")
    np.testing.assert_allclose(portable.run(*flags)[0], program.reference()[0], atol=1e-4)


run_cases(globals())
