# REQUIRES: numpy
# RUN: %python %s %targets --target=portable
"""Writing in place changes no result, through views, branches, loops and donated arguments."""

from cases import draw_targets, sweep
from compare import assert_same_bits, without_payloads
from updates import draw_writes


def check(rng):
    program = draw_writes(rng)
    expected = without_payloads(program.reference())
    for flags in draw_targets(rng):
        actual = without_payloads(program.run(*flags, "--allow-loss"))
        assert_same_bits(actual, expected, f"{flags}\n{program}")


sweep(check, 120)
