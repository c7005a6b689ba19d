# REQUIRES: numpy
# RUN: %python %s %targets
"""Compares every op but matmul with the interpreter, bit for bit, on random programs."""

import numpy as np
from cases import draw_targets, sweep
from compare import assert_same_bits
from draw import (
    draw_calibration,
    draw_floats,
    draw_rounding,
    draw_scheme,
    draw_store,
    pick,
    some_axes,
    with_super_blocks,
)
from programs import Program

FLOAT_TYPES = ["f32", "f32", "f16", "bf16"]


def draw_shape(rng):
    if rng.random() < 0.08:
        return pick(rng, [(300, 515), (70001,), (2, 40000), (9000, 9)])
    rank = pick(rng, [0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4])
    shape = [pick(rng, [1, 2, 3, 5, 17, 33] if rank < 4 else [1, 2, 5]) for _ in range(rank)]
    if rank:
        shape[-1] = pick(rng, [1, 3, 16, 31, 64, 100, 256, 257, 640, 1027])
    if rank and rng.random() < 0.05:
        shape[rng.integers(rank)] = 0
    return tuple(shape)


def draw_given(rng, program, scheme, shape, dynamic):
    given = {}
    for name, part_shape, element in scheme.storage(shape)[1:]:
        if element == "i16":
            data = np.asarray(rng.integers(-140, 270, part_shape), np.int16)
        elif element == "i8":
            data = np.asarray(rng.integers(-128, 128, part_shape), np.int8)
        else:
            is_stored = name == "zeros" or scheme.super_block or rng.random() < 0.5
            data = draw_floats(rng, part_shape, element if is_stored else "f32")
        given[name] = program.argument(data, dynamic)
    return given


def check(rng):
    shape = draw_shape(rng)
    scheme = draw_scheme(rng, len(shape))
    scheme = with_super_blocks(rng, scheme, 0.3)
    dynamic = some_axes(rng, len(shape))
    program = Program()
    source = program.argument(draw_floats(rng, shape, pick(rng, FLOAT_TYPES)), dynamic)
    calibration, rounding = draw_calibration(rng, scheme), draw_rounding(rng)
    given = draw_given(rng, program, scheme, shape, dynamic)
    may_fix = scheme.global_scale and not scheme.super_block
    fixed = {"global": given["global"]} if may_fix and rng.random() < 0.3 else {}

    at_once = program.quantize(source, scheme, f"{calibration} {rounding}", fixed)
    parameters = program.calibrate(source, scheme, calibration, fixed)
    in_steps = program.quantize(source, scheme, rounding, parameters)
    with_given = program.quantize(source, scheme, f"{calibration} {rounding}", given)
    other_store = scheme.stored_as(*draw_store(rng, scheme.value, len(shape)))
    program.returns(at_once, in_steps, with_given, program.change_store(at_once, other_store))
    program.returns(program.dequantize(pick(rng, [at_once, with_given]), pick(rng, FLOAT_TYPES)))
    if "search" in calibration:
        extents = [pick(rng, [1, n, n]) for n in shape[rng.integers(len(shape) + 1) :]]
        weights = {"importance": program.argument(np.float32(rng.random(extents) ** 4))}
        program.returns(program.quantize(source, scheme, calibration, weights))

    expected = program.reference()
    parts = len(at_once.elements)
    assert_same_bits(expected[parts : 2 * parts], expected[:parts], program)
    for flags in draw_targets(rng):
        assert_same_bits(program.run(*flags), expected, f"{flags}\n{program}")


sweep(check, 80)
