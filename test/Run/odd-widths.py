# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""Integers of 3, 5 and 6 bits, whose codes leave bits of a word over, against NumPy."""

import numpy as np
from cases import run_cases
from numpy.testing import assert_array_equal
from programs import Program
from schemes import BITS, INT8, Scheme


def pack(codes, bits):
    each = 32 // bits
    fields = codes.reshape(len(codes), -1, each).astype(np.int64) & (2**bits - 1)
    return (fields << bits * np.arange(each)).sum(-1).astype(np.uint32).view(np.int32)


def case_every_code_packs_and_multiplies(flags):
    rng, program, expected = np.random.default_rng(0), Program(), []
    x = np.float32(rng.integers(-127, 128, (3, 480)))
    x[:, 0] = 127
    for value in "q3f", "q5f", "q6f":
        half = 2 ** (BITS[value] - 1)
        w = np.float32(rng.integers(-half, half, (20, 480)))
        scales = {"scales": program.constant(np.ones((), np.float32))}
        rhs = program.quantize(program.argument(w, weight=True), Scheme(value), given=scales)
        floats = program.argument(x)
        program.returns(rhs, program.matmul(floats, rhs, (3, 20)))
        program.returns(program.matmul(program.quantize(floats, INT8), rhs, (3, 20)))
        expected += [pack(w, BITS[value]), 1, x @ w.T, x @ w.T]
    for actual, wanted in zip(program.run(*flags), expected, strict=True):
        assert_array_equal(actual, wanted)


run_cases(globals())
