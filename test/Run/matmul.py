# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""The promises of matmul that a bound on random data can't show."""

import itertools

import numpy as np
from cases import run_cases
from compare import assert_same_bits
from numpy.testing import assert_array_equal
from programs import Program
from schemes import INT8, TERNARY, Scheme

# With 272 columns, these reach each kernel and each kind of remainder.
ROW_COUNTS = [1, 3, 9, 47, 62]


def exactly(program, values, scheme, **traits):
    """A quantized tensor whose codes are `values`."""
    source = program.argument(np.float32(values), **traits)
    ones = np.ones(scheme.storage(values.shape)[1][1], np.float32)
    return program.quantize(source, scheme, given={"scales": program.argument(ones, **traits)})


def multiply(flags, x, w, lhs_scheme=None, weight=True, dynamic=()):
    program = Program()
    if lhs_scheme:
        lhs = exactly(program, x, lhs_scheme, dynamic=dynamic)
    else:
        lhs = program.argument(np.float32(x), dynamic)
    rhs = exactly(program, w, TERNARY, weight=weight)
    return program.returns(program.matmul(lhs, rhs, (lhs.shape[0], len(w)))).run(*flags)[0]


def case_integer_sums_are_exact_at_the_extremes(flags):
    w = np.repeat(np.resize([1, -1, 0], 272)[:, None], 1100, axis=1)
    for rows, (value, least) in itertools.product(ROW_COUNTS, [("q8s", -127), ("q8f", -128)]):
        x = np.repeat(np.resize([least, 127], rows)[:, None], 1100, axis=1)
        scheme = Scheme(value, ("*",), "native")
        assert_array_equal(multiply(flags, x, w, scheme, dynamic=[0] * (rows > 9)), x @ w.T)


def case_every_integer_format_is_exact_at_its_extremes(flags):
    iq4_nl = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
    formats = [
        (Scheme("q8f", (), "native"), (-128, 127)),
        (Scheme("q4f", (32,)), (-8, 7)),
        (Scheme("q2f"), (-2, 1)),
        (Scheme("e2m1", (32,), "packed_native"), (-6, 6)),
        (Scheme("u4", mode="lookup", table=iq4_nl), (-127, 113)),
        (Scheme("q2s", (256,)), (-1, 1)),
        (Scheme("q2s", (), "packed_base3"), (-1, 1)),
    ]
    program, expected = Program(), []
    x = np.repeat(np.resize([-127, 127], 41)[:, None], 1000, axis=1)
    lhs = exactly(program, x, INT8)
    for scheme, ends in formats:
        w = np.repeat(np.resize(ends, 272)[:, None], 1000, axis=1)
        program.returns(program.matmul(lhs, exactly(program, w, scheme, weight=True), (41, 272)))
        expected.append(x @ w.T)
    assert_array_equal(program.run(*flags), expected)


def case_a_nan_weight_reaches_only_its_column(flags):
    w = np.ones((20, 70), np.float32)
    w[3, 69] = w[17, 0] = np.nan
    for value, rows in itertools.product(["e4m3", "e5m2"], [1, 19]):
        program, x = Program(), np.ones((rows, 70), np.float32)
        scheme = Scheme(value, (32,), "native")
        scales = {"scales": program.constant(np.ones((20, 3), np.float32))}
        for source in (program.constant(w), program.argument(w, weight=True)):
            rhs = program.quantize(source, scheme, given=scales)
            program.returns(program.matmul(program.argument(x), rhs, (rows, 20)))
        assert_array_equal(program.run(*flags, "--allow-loss"), [x @ w.T] * 2)


def case_sums_past_32_bits(flags):
    if "--target=reference" not in flags:
        depth = 2**24 + 2**22
        y = multiply(flags, np.full((1, depth), 127, "i1"), np.ones((1, depth), "i1"), INT8, False)
        assert y == 127 * depth


def case_a_zero_weight_hides_its_activation(flags):
    if "--target=cuda" in flags:
        return
    rng = np.random.default_rng(0)
    w = rng.integers(-1, 2, (272, 70))
    w[:, [3, 20, 69]] = 0
    for rows in ROW_COUNTS:
        x = np.float32(rng.integers(-99, 99, (rows, 70)))
        expected = x @ w.T
        x[:, [3, 20, 69]] = np.nan, np.inf, -np.inf
        assert_array_equal(multiply(flags, x, w), expected)


def case_padding_and_unused_codes_are_harmless(flags):
    # Each row is +1, -1, +1, and then padding of the unused code.
    codes = np.full((272, 1), 0xAAAAAA9D, np.uint32).view(np.int32)
    for weight, quantizes in itertools.product([False, True], repeat=2):
        program = Program()
        storage = [program.argument(a, weight=weight) for a in (codes, np.float32(2))]
        x = np.tile(np.float32([5, 3, 1]), (32, 1))
        lhs = exactly(program, x, INT8) if quantizes else program.argument(x)
        rhs = program.assemble(storage, (272, 3), TERNARY)
        (y,) = program.returns(program.matmul(lhs, rhs, (32, 272))).run(*flags)
        assert_array_equal(y, np.full((32, 272), 6))


def case_a_quantized_result(flags):
    program = Program()
    rhs = exactly(program, np.array([[1, 0], [1, -1]]), TERNARY)
    result = program.matmul(program.argument(np.float32([[254, 250]])), rhs, (1, 2), scheme=INT8)
    codes, scales = program.returns(result).run(*flags)
    assert_array_equal(codes, [[127, 2]])
    assert_array_equal(scales, [[2]])


def case_threads_change_nothing(flags):
    if not flags[0].startswith("--cpu"):
        return
    rng = np.random.default_rng(1)
    program = Program()
    w = program.argument(rng.standard_normal((531, 700), np.float32), weight=True)
    w = program.quantize(w, TERNARY, "calibration = abs_mean")
    x = program.argument(rng.standard_normal((43, 700), np.float32))
    program.returns(*(program.matmul(lhs, w, (43, 531)) for lhs in (x, program.quantize(x, INT8))))
    int4 = program.argument(rng.standard_normal((531, 700), np.float32), weight=True)
    int4 = program.quantize(int4, Scheme("q4f", (32,)))
    program.returns(*(program.matmul(a, int4, (43, 531)) for a in (x, program.quantize(x, INT8))))
    alone = program.run(*flags, "--threads=1")
    for threads in (2, 7, 64):
        assert_same_bits(program.run(*flags, f"--threads={threads}"), alone)


run_cases(globals())
