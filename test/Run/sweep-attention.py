# REQUIRES: numpy
# RUN: %python %s %targets --target=portable
"""Checks attention with every option and format against its bound, on random programs."""

from attention import assert_within_bound, draw_case
from cases import draw_targets, sweep, targets
from compare import assert_same_bits


def check(rng):
    has_tiles = "amx" in targets()[0][0]
    case = draw_case(rng, query_types=["bf16"]) if has_tiles else draw_case(rng)
    exact, keys, values = case.program.reference()
    assert_within_bound(case, exact, keys, values)
    for flags in draw_targets(rng):
        result = case.program.run(*flags)[0]
        assert_within_bound(case, result, keys, values, has_tiles or "--target=cuda" in flags)
        if flags[0].startswith("--cpu") and rng.random() < 0.3:
            assert_same_bits(case.program.run(*flags, "--threads=5")[:1], [result], case.program)


sweep(check, 60)
