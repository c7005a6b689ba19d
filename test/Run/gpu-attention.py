# REQUIRES: gpu, numpy
# RUN: %python %s --target=cuda "--target=cuda --chip=sm_80"
"""Checks attention at the widths that tensor cores take."""

from attention import assert_within_bound, draw_case
from cases import sweep, targets
from draw import pick


def check(rng):
    case = draw_case(rng, widths=(32, 64, 96, 128), may_hide="BHTGS")
    _, keys, values = case.program.reference()
    result = case.program.run(*pick(rng, targets()))[0]
    assert_within_bound(case, result, keys, values, on_gpu=True)


sweep(check, 80)
