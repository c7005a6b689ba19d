# REQUIRES: numpy
# RUN: %python %s --target=reference --target=portable %targets
"""Known values of super-blocks, `packed_bits` and `search`, and moves that keep super-blocks."""

import numpy as np
from cases import run_cases
from compare import assert_same_bits
from numpy.testing import assert_array_equal
from programs import Program
from schemes import INT4, K_QUANTS, NVFP4, Scheme

RNG = np.random.default_rng(0)


def round_trip(flags, x, scheme, options, importance=None):
    program = Program()
    source = program.argument(np.float32(x))
    given = {} if importance is None else {"importance": program.argument(np.float32(importance))}
    q = program.quantize(source, scheme, options, given)
    return program.returns(program.dequantize(q), q).run(*flags)


def case_codes_cross_words(flags):
    x = [[-4, 3, 0, 0, 0, 0, 0, 0, 0, 1, -2, 3]] * 2
    scheme = Scheme("q3f", ("*",), "packed_bits")
    values, codes, _ = round_trip(flags, x, scheme, "calibration = signed_max")
    assert_array_equal(values, x)
    assert_array_equal(codes.view("u4"), [[0b10_001 << 27 | 0b011_100, 0b011_1]] * 2)


def case_scales_and_offsets_are_integers(flags):
    """The first block is 63 * (code / 4 - 1 / 2), and the second 21 * code / 4 - 5 / 2."""
    x = [[-31.5, 204.75, -15.75, 0, -2.5, 76.25, 2.75, 8]]
    scheme = Scheme("u4", (4,), "widened", -1, "u6", "f16", "offset", (), (8,))
    values, codes, scales, factors = round_trip(flags, x, scheme, "")
    assert_array_equal(values, x)
    assert_array_equal(codes, [[0, 15, 1, 2, 0, 15, 1, 2]])
    assert int.from_bytes(scales.tobytes(), "little") == 63 | 63 << 6 | 21 << 12 | 5 << 18
    assert_array_equal(factors, [[0.25, 0.5]])


def case_search_has_less_error(flags):
    x, importance = RNG.standard_normal((24, 512), "f4"), RNG.random(512) ** 8
    mxfp4 = Scheme("e2m1", (32,), "packed_native", scale="ue8m0")
    for scheme in INT4, NVFP4, mxfp4, K_QUANTS["q3_k"], K_QUANTS["q4_k"]:
        plain, searched, weighed = (
            (round_trip(flags, x, scheme, *options)[0] - x) ** 2
            for options in [("",), ("calibration = search",), ("calibration = search", importance)]
        )
        assert searched.sum() < 0.97 * plain.sum(), scheme
        assert (weighed * importance).sum() < 0.97 * (searched * importance).sum(), scheme


def case_four_over_six(flags):
    """With the greatest value at 6, three quarters of it would be 4.5, which no code is."""
    x = np.tile([256 * 6, 0], (2, 8))
    x[1] = np.tile([4, 3, 2, 1], 4) * 32
    assert_array_equal(round_trip(flags, x, NVFP4, "calibration = search")[0], x)


def case_whole_lines_move(flags):
    x, picked = RNG.standard_normal((6, 300), "f4"), np.int32([5, 0, 5])
    for scheme in K_QUANTS["q3_k"], K_QUANTS["q5_k"]:
        program = Program()
        q, indices = program.quantize(program.argument(x), scheme), program.argument(picked)
        for text, operands, shape in [
            (f"select {q.name}, {indices.name} axis = 0", [q, indices], (3, 300)),
            (f"concat {q.name}, {q.name} axis = 0", [q, q], (12, 300)),
            (f"reshape {q.name}", [q], (2, 3, 300)),
            (f"flip {q.name} axes = [0]", [q], (6, 300)),
            (f"slice {q.name} [1, 0] [2, 300] [2, 1]", [q], (2, 300)),
        ]:
            program.returns(
                program.dequantize(*program.emit(text, operands, (shape, "f32", scheme)))
            )
        *moved, w = program.returns(program.dequantize(q)).run(*flags)
        assert_same_bits(
            moved, [w[picked], np.vstack([w, w]), w.reshape(2, 3, 300), w[::-1], w[1:5:2]]
        )
        program.emit(f"flip {q.name} axes = [1]", [q], (x.shape, "f32", scheme))
        assert "keeps super-blocks only where" in program.error(*flags)


run_cases(globals())
