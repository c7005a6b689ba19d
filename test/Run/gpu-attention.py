# REQUIRES: gpu, numpy
# RUN: %python %s --target=cuda "--target=cuda --chip=sm_80"
"""Checks attention at the widths that tensor cores take."""

import numpy as np
from attention import add_attention, assert_within_bound, draw_case
from cases import sweep, targets
from draw import pick
from programs import Program


def check(rng):
    case = draw_case(rng, widths=(32, 64, 96, 128), may_hide="BHTGS")
    _, keys, values = case.program.reference()
    result = case.program.run(*pick(rng, targets()))[0]
    assert_within_bound(case, result, keys, values, on_gpu=True)


# Keys and values past the range of the queries' type stay finite.
program, cache = Program(), np.full((1, 1, 2, 32), 2.0**20, "f4")
operands = [program.argument(a) for a in (np.zeros((1, 1, 1, 32), "f2"), cache, cache)]
program.returns(add_attention(program, operands))
assert all((program.run(*flags)[0] == 2.0**20).all() for flags in targets())

sweep(check, 80)
