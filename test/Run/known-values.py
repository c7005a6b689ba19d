# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""Values that follow from docs/numerics.md, worked out apart from the interpreter."""

import numpy as np
from cases import run_cases
from numpy.testing import assert_array_equal
from programs import Program
from schemes import INT8, TERNARY, Scheme

WIDE = Scheme("q2s", store="widened")


def quantized(flags, values, scheme, options="", **given):
    program = Program()
    source = program.argument(np.float32(values))
    operands = {name: program.argument(value) for name, value in given.items()}
    return program.returns(program.quantize(source, scheme, options, operands)).run(*flags)


def case_int8_is_as_numpy_computes_it(flags):
    x = np.random.default_rng(0).standard_normal((5, 301), np.float32)
    codes, scales = quantized(flags, x, INT8)
    assert_array_equal(scales, np.abs(x).max(1, keepdims=True) / np.float32(127))
    assert_array_equal(codes, np.rint(x / scales))


def case_abs_mean_has_one_order(flags):
    rng = np.random.default_rng(1)
    x = np.float32(rng.standard_normal((190, 3001)) * 2.0 ** rng.integers(-40, 40, (190, 3001)))
    flat = np.pad(np.abs(np.float64(x)).ravel(), (0, -x.size % 2**18))
    lanes = flat.reshape(-1, 128, 32).cumsum(1)[:, -1]
    while lanes.shape[1] > 1:
        lanes = np.add(*np.hsplit(lanes, 2))
    _, scale = quantized(flags, x, TERNARY, "calibration = abs_mean")
    assert scale == np.float32(lanes.reshape(-1, 64).cumsum(1)[:, -1].cumsum()[-1] / x.size)


def case_signed_max_takes_the_first_of_a_tie(flags):
    x = np.float32(np.random.default_rng(3).integers(-4, 5, (40, 4096)))
    x[0] = 0
    for block in 32, 4096:
        blocks = x.reshape(-1, block)
        extremes = blocks[np.arange(len(blocks)), np.abs(blocks).argmax(1)]
        scheme = Scheme("q4f", (block,), store="widened")
        codes, scales = quantized(flags, x, scheme, "calibration = signed_max")
        assert_array_equal(scales.ravel(), extremes / -8)
        wanted = np.rint(blocks * -8 / np.where(extremes, extremes, 1)[:, None]).clip(-8, 7)
        assert_array_equal(codes.ravel(), wanted.ravel())


def case_ternary_is_the_default_and_keeps_ternary_blocks(flags):
    x = [[0.25, 0, -0.25, 0], [3, 0, -1, 0], [0, 0, 0, -0.0], [0, 0, 0, 2**-149]]
    codes, scales = quantized(flags, x, Scheme("q2s", ("*",), store="widened"))
    assert_array_equal(scales.ravel(), np.float32([0.25, 1, 0, 2**-149]))
    assert_array_equal(codes, [[1, 0, -1, 0], [1, 0, -1, 0], [0, 0, 0, 0], [0, 0, 0, 1]])
    trits = np.random.default_rng(2).integers(-1, 2, (70, 301)) * 0.3
    assert quantized(flags, trits, WIDE)[1] == np.float32(0.3)
    trits[-1, -1] = 0.1
    assert quantized(flags, trits, WIDE)[1] == np.float32(
        np.abs(np.float32(trits)).mean(dtype="f8")
    )


def case_ties(flags):
    x, scheme = [0.5, 1.5, 2.5, -0.5, -1.5, 0.49999997], Scheme("q8s", store="native")
    for rule, expected in {
        "nearest_even": [0, 2, 2, 0, -2, 0],
        "nearest_away": [1, 2, 3, -1, -2, 0],
        "nearest_toward_zero": [0, 1, 2, 0, -1, 0],
    }.items():
        codes, _ = quantized(flags, x, scheme, f"rounding = {rule}", scales=np.float32(1))
        assert_array_equal(codes, expected)


def case_lines_are_padded_with_zeros(flags):
    x = [[1, -1, 0], [0, 1, 1]]
    assert_array_equal(quantized(flags, x, TERNARY)[0], [[0b001101], [0b010100]])
    assert_array_equal(quantized(flags, x, Scheme("q2s", axis=-2))[0], [[0b0001, 0b0111, 0b0100]])
    assert_array_equal(quantized(flags, x, WIDE)[0], x)


def case_packing_again_clears_foreign_padding(flags):
    program, packed = Program(), TERNARY
    storage = [program.argument(a) for a in (np.int32([[0x7FFFFFCD]]), np.float32(1))]
    wide = program.change_store(program.assemble(storage, (1, 3), packed), WIDE)
    codes, _ = program.returns(program.change_store(wide, packed)).run(*flags)
    assert_array_equal(codes, [[0b001101]])


def case_blocks_are_rectangles_and_may_be_short(flags):
    x = np.arange(15).reshape(3, 5)
    _, scales = quantized(flags, x, Scheme("q2s", (2, 3)), "calibration = min_max")
    assert_array_equal(scales, [[7, 9], [12, 14]])


def case_zero_nan_and_infinity(flags):
    x = [[0, -0.0], [np.inf, 1], [-np.nan, 1], [127, -1]]
    codes, scales = quantized(flags, x, INT8)
    assert_array_equal(scales.view(np.uint32).ravel(), [0, 0x7FC00000, 0x7FC00000, 0x3F800000])
    assert_array_equal(codes, [[0, 0], [0, 0], [0, 0], [127, -1]])
    codes, _ = quantized(flags, x, INT8, scales=np.float32([[0], [1], [-1], [np.nan]]))
    assert_array_equal(codes, [[0, 0], [127, 1], [0, -1], [0, 0]])


def case_subnormals_survive(flags):
    tiny = np.float32(2**-149)
    codes, scale = quantized(flags, [tiny, -tiny, 0], WIDE)
    assert scale == tiny
    assert_array_equal(codes, [1, -1, 0])


def case_an_empty_row_has_a_scale(flags):
    codes, scales = quantized(flags, np.zeros((2, 0)), INT8)
    assert codes.shape == (2, 0)
    assert_array_equal(scales, [[0], [0]])


run_cases(globals())
