# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""Positions, lengths and masks that don't fit are errors."""

import numpy as np
from attention import add_attention, take_mask
from cases import run_cases
from programs import Program
from schemes import INT4
from updates import add_update

CACHE = np.float32(np.random.default_rng(0).standard_normal((2, 2, 8, 32)))
ALL = range(4)


def append(starts, rows, scheme=None):
    program = Program()
    cache = program.argument(CACHE, ALL)
    cache = program.quantize(cache, scheme) if scheme else cache
    rows, starts = program.argument(rows, ALL), program.argument(np.int64(starts), [0])
    return program.returns(add_update(program, cache, rows, starts, 2))


def attend(lengths=(8, 8), mask=(1, 8), queries=CACHE[:, :, :1], values=CACHE, sinks=2):
    program = Program()
    operands = [program.argument(array, ALL) for array in (queries, CACHE, values)]
    optional = {
        "lengths": program.argument(np.int64(lengths), [0]),
        "mask": take_mask(program, np.ones(mask, bool), [1]),
        "sinks": program.argument(np.zeros(sinks, "f4"), [0]),
    }
    return program.returns(add_attention(program, operands, optional))


def assert_refused(program, flags, *words):
    error = program.error(*flags)
    assert all(word in error for word in words), error


def case_starts(flags):
    for scheme, bad in [(None, -1), (None, 6), (INT4, 6), (INT4, 2**32), (None, 2**63 - 1)]:
        assert_refused(append([5, bad], CACHE[:, :, :3], scheme), flags, "start", str(bad))
    assert_refused(append([0, 0], np.zeros((2, 2, 9, 32), "f4")), flags, "rows")


def case_shapes_of_updates(flags):
    assert_refused(append([0, 0], CACHE[:, :1, :3]), flags, "rows")
    assert_refused(append([0, 0, 0], CACHE[:, :, :3]), flags, "start")


def case_lengths(flags):
    for bad in (-1, 9, 2**32 + 1, -(2**63)):
        assert_refused(attend(lengths=[8, bad]), flags, "length", str(bad))
    assert_refused(attend(lengths=[8]), flags, "length")


def case_shapes_of_attention(flags):
    attend().run(*flags)
    assert_refused(attend(mask=(1, 7)), flags, "mask")
    assert_refused(attend(sinks=3), flags, "sinks")
    assert_refused(attend(values=CACHE[:, :, :7]), flags, "values")
    assert_refused(attend(queries=CACHE[..., :16]), flags, "keys", "16")
    assert_refused(attend(queries=np.zeros((2, 3, 1, 32), "f4"), sinks=3), flags, "queries", "G")


run_cases(globals())
