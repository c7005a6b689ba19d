# REQUIRES: numpy
# RUN: %preload %python %s %targets
"""Kernels stay inside their buffers at every length of a tail, and need no alignment."""

import faulthandler
import itertools

import numpy as np
from attention import draw_case
from cases import sweep, targets
from compare import assert_same_bits
from draw import pick
from generator import draw_program
from native import Native, run_guarded
from programs import Program
from schemes import DTYPES, FP8, INT4, INT8, NVFP4, TERNARY, Scheme
from updates import draw_writes

faulthandler.enable()
CPUS = [flags for flags in targets() if flags[0].startswith("--cpu")]
SCHEMES = [
    TERNARY,
    Scheme("q2s", (), "packed_base3"),
    INT8,
    INT4,
    NVFP4,
    Scheme("e2m3", (32,), scale="ue8m0"),
    Scheme("u4", (16, 1), axis=-2, scale="f16", mode="zero_point"),
    FP8,
]


def check_tails(scheme, flags):
    program = Program()
    x, w = (program.argument(np.zeros((1, 1), "f4"), (0, 1), weight) for weight in (False, True))
    weights, codes = program.quantize(w, scheme), program.quantize(x, INT8)
    program.returns(weights, program.dequantize(weights, "f16"))
    program.returns(*(program.matmul(lhs, weights, (None, None)) for lhs in (x, codes)))
    native, rng = Native(program, *flags), np.random.default_rng(0)
    sizes = [(3, 5, depth) for depth in range(1, 140)] + [(2, n, 70) for n in range(1, 70)]
    for rows, columns, depth in sizes + [(rows, 19, 45) for rows in range(1, 70)]:
        inputs = [np.float32(rng.standard_normal((n, depth))) for n in (rows, columns)]
        outputs = [np.ones(s, DTYPES[e]) for _, s, e in scheme.storage((columns, depth))]
        outputs += [np.ones((columns, depth), "f2"), *np.ones((2, rows, columns), "f4")]
        expected = native.run(inputs, outputs)
        for actual in run_guarded(native, inputs, expected):
            assert_same_bits(actual, expected, (scheme, flags, rows, columns, depth))


def check_program(rng):
    draw = pick(
        rng, [draw_program, lambda r: draw_case(r).program, lambda r: draw_writes(r, False)]
    )
    program, flags = draw(rng), pick(rng, CPUS)
    print(*flags, program, flush=True)
    like = program.reference()
    assert_same_bits(*run_guarded(Native(program, *flags), program.inputs, like), program)


for scheme, flags in zip(SCHEMES, itertools.cycle(CPUS)):
    print(scheme, *flags, flush=True)
    check_tails(scheme, flags)
sweep(check_program, 75)
