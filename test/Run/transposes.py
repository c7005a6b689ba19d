# REQUIRES: numpy
# RUN: %python %s %targets
"""Transposes that span several groups of tiles and end inside one, against the interpreter."""

import numpy as np
from cases import run_cases
from compare import assert_same_bits
from layouts import Move
from programs import Program
from schemes import TERNARY, Scheme

rng = np.random.default_rng(0)
program = Program()
transpose = Move("permute", "axes = [1, 0]", None)
for scheme, shape, dynamic in (
    (TERNARY, (1301, 777), ()),
    (Scheme("q4f"), (707, 391), (0, 1)),
    (Scheme("e2m3"), (423, 247), (1,)),
    (Scheme("q8s", store="native"), (600, 256), ()),
):
    floats = program.argument(rng.standard_normal(shape, np.float32), dynamic)
    source = program.quantize(floats, scheme)
    turned = [1 - axis for axis in dynamic]
    program.returns(program.move(transpose, [source], shape[::-1], scheme, turned))
    if scheme.is_packed:
        words = scheme.stored_as(scheme.store, -2)
        program.returns(program.move(transpose, [source], shape[::-1], words, turned))
expected = program.reference()


def case_codes(flags):
    assert_same_bits(program.run(*flags), expected)


run_cases(globals())
