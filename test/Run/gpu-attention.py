# REQUIRES: gpu, numpy
# RUN: %python %s --target=cuda "--target=cuda --chip=sm_80"
"""Checks attention at the widths that tensor cores take."""

import numpy as np
from attention import Case, add_attention, assert_within_bound, draw_case
from cases import sweep, targets
from draw import pick
from programs import Program
from schemes import FLOATS, INT8


def check(rng):
    case = draw_case(rng, widths=(32, 64, 96, 128), may_hide="BHTGS")
    _, keys, values = case.program.reference()
    result = case.program.run(*pick(rng, targets()))[0]
    assert_within_bound(case, result, keys, values, may_round=True)


# Keys and values past the range of the queries' type stay finite.
program, cache = Program(), np.full((1, 1, 2, 32), 2.0**20, "f4")
operands = [program.argument(a) for a in (np.zeros((1, 1, 1, 32), "f2"), cache, cache)]
program.returns(add_attention(program, operands))
assert all((program.run(*flags)[0] == 2.0**20).all() for flags in targets())


def check_prompt(element, widths, count, capacity, scheme):
    """Many blocks of many tiles, so that queues go round."""
    rng, program = np.random.default_rng(0), Program()
    queries = rng.standard_normal((1, 8, count, widths[0])).astype(FLOATS[element])
    caches = [
        program.argument(rng.standard_normal((1, 2, capacity, width)).astype(queries.dtype))
        for width in widths
    ]
    if scheme:
        caches = [program.quantize(cache, scheme) for cache in caches]
    options = {"causal": "true"}
    program.returns(
        add_attention(program, [program.argument(queries), *caches], options=options),
        *(program.dequantize(c) if scheme else program.cast(c, "f32") for c in caches),
    )
    case = Case(program, queries, np.array([capacity]), np.zeros(()), np.full(8, -np.inf), options)
    for flags in targets():
        assert_within_bound(case, *program.run(*flags), may_round=True)


check_prompt("bf16", (128, 128), 40, 100, None)
check_prompt("bf16", (128, 128), 600, 600, None)
check_prompt("f16", (64, 128), 530, 900, None)
check_prompt("bf16", (128, 64), 600, 700, INT8)
sweep(check, 80)
