# REQUIRES: numpy
# RUN: %python %s %targets
"""Long lines whose codes land in other slots of their units, against the interpreter."""

import numpy as np
from cases import run_cases
from compare import assert_same_bits
from layouts import Move
from programs import Program
from schemes import Scheme

rng = np.random.default_rng(0)
program = Program()
for scheme in (
    Scheme("e2m3"),
    Scheme("q4f"),
    Scheme("e2m1", store="packed_native"),
    Scheme("q2s", store="packed_base3"),
):
    # The second is longer than one task's strip.
    for (rows, length), dynamic in ((6, 331), ()), ((2, 33001), (0, 1)):
        floats = program.argument(rng.standard_normal((rows, length), np.float32), dynamic)
        source = program.quantize(floats, scheme)
        shape, start = (rows, length - 9), rng.integers(1, 8)
        cut = Move("slice", "", None, lists=([0, start], shape, [1, 1]))
        program.returns(
            program.move(cut, [source], shape, scheme, dynamic),
            program.move(Move("reshape", "", None), [source], (rows // 2, 2 * length), scheme),
        )
expected = program.reference()


def case_codes(flags):
    assert_same_bits(program.run(*flags), expected)


run_cases(globals())
