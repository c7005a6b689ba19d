# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""Extents that are known only at run time, and errors when they disagree."""

import numpy as np
from cases import run_cases
from numpy.testing import assert_array_equal
from programs import Program
from schemes import INT8, TERNARY


def assemble(words, size, weight=False):
    program = Program()
    codes = program.argument(np.full((2, words), 0x55555555, np.int32), [1], weight)
    storage = [codes, program.argument(np.float32(3), weight=weight)]
    return program, program.assemble(storage, (2, None), TERNARY, [program.index(size)])


def case_sizes_give_the_extents(flags):
    for weight in (False, True):
        program, q = assemble(2, 19, weight)
        (depth,) = program.emit(f"dim {q.name} axis = 1", [q], ((), "index", None, True))
        values, extent = program.returns(program.dequantize(q), depth).run(*flags)
        assert_array_equal(values, np.full((2, 19), 3))
        assert extent == 19


def case_sizes_must_suit_the_storage(flags):
    for size, message in [(33, "3"), (-1, "-1")]:
        program, q = assemble(2, size)
        error = program.returns(program.dequantize(q)).error(*flags)
        assert "qnt.assemble" in error and message in error.split("qnt.assemble")[1], error


def case_depths_must_agree(flags):
    program = Program()
    x = program.argument(np.ones((1, 30), np.float32), [1])
    w = program.quantize(program.argument(np.ones((4, 32), np.float32), [1], True), TERNARY)
    error = program.returns(program.matmul(x, w, (1, 4))).error(*flags)
    assert "qnt.ternary_matmul" in error and "30" in error and "32" in error, error


def case_given_scales_must_suit_the_source(flags):
    program = Program()
    x = program.argument(np.ones((3, 8), np.float32), [0])
    scales = {"scales": program.argument(np.ones((2, 1), np.float32), [0])}
    q = program.quantize(x, INT8, given=scales)
    assert "scales" in program.returns(q).error(*flags)


def case_an_argument_can_be_a_result_twice(flags):
    program = Program()
    x = program.argument(np.arange(5, dtype=np.float32), [0], weight=True)
    y = program.dequantize(program.quantize(program.argument(np.float32([2, -2])), TERNARY))
    scalar = program.argument(np.float16(1.5), weight=True, is_scalar=True)
    results = program.returns(x, x, y, y, scalar).run(*flags)
    for result, expected in zip(results, [range(5), range(5), [2, -2], [2, -2], 1.5], strict=True):
        assert_array_equal(result, expected)


run_cases(globals())
