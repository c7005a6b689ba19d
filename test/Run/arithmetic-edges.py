# REQUIRES: numpy
# RUN: %python %s --target=reference --target=portable %targets
"""Operands at and past the ends of their ranges, where hardware or upstream's folds go astray."""

import math

import numpy as np
from cases import run_cases
from numpy.testing import assert_allclose, assert_array_equal
from programs import Program, Text, Value
from schemes import FLOATS


def convert(program, op, value, element):
    text = f"arith.{op} {value.name} : {value.type} to $T"
    return program.upstream(text, value.shape, element)


def case_shifts(flags):
    """As in NumPy, every bit can be shifted out."""
    program, wanted = Program(), []
    for bits in 8, 32, 64:
        x = np.resize(np.array([-77, 77], f"i{bits // 8}"), 12)
        amounts = np.repeat(np.array([0, 3, bits - 1, bits, bits + 1, -1], x.dtype), 2)
        a, b = program.argument(x), program.argument(amounts)
        for op in "shli", "shrsi", "shrui":
            program.returns(
                program.upstream(f"arith.{op} {a.name}, {b.name} : $T", a.shape, a.element)
            )
        wanted += [x << amounts, x >> amounts]
        wanted.append((x.view(f"u{bits // 8}") >> amounts.view(f"u{bits // 8}")).view(x.dtype))
    for actual, array in zip(program.run(*flags), wanted, strict=True):
        assert_array_equal(actual, array)


def case_conversions_saturate(flags):
    program, wanted = Program(), []
    numbers = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, 2.0**63, 300, -129, -0.9, -1, 127.9]
    for element in "f16", "f32", "f64":
        with np.errstate(over="ignore"):
            x = np.array(numbers, FLOATS[element])
        given = program.argument(x)
        for op, kind in ("fptosi", "i1"), ("fptoui", "u1"), ("fptosi", "i4"), ("fptoui", "u8"):
            info = np.iinfo(kind)
            program.returns(convert(program, op, given, f"i{info.bits}"))
            clamped = [
                0 if math.isnan(v) else int(min(max(v, info.min), info.max)) for v in x.tolist()
            ]
            wanted.append(np.array(clamped, kind))
    for actual, array in zip(program.run(*flags), wanted, strict=True):
        assert_array_equal(actual.view(array.dtype), array)


def case_on_the_host(flags):
    text = """func.func @main(%x: f32, %n: i32) -> (i32, i32, i32) {
      %whole = arith.fptosi %x : f32 to i32
      %left = arith.shli %n, %n : i32
      %right = arith.shrui %whole, %n : i32
      return %whole, %left, %right : i32, i32, i32 }"""
    assert Text(text, [np.float32(1e20), np.int32(33)], 3).run(*flags) == [2**31 - 1, 0, 0]


def case_no_conversion_is_skipped(flags):
    program = Program()
    # In f32 this is a tie of bf16, which then goes to even. Rounded once, it would go up.
    x = program.argument(np.int32([2**30 + 2**22 + 1, 300]))
    for op in "sitofp", "uitofp":
        program.returns(convert(program, "truncf", convert(program, op, x, "f32"), "bf16"))
    at = program.take(Value("%at", (2,), "index"), np.int64([200, 300]))
    for op in "index_cast", "index_castui":
        program.returns(convert(program, op, convert(program, op, at, "i8"), "index"))
    results = [result.astype("f8") for result in program.run(*flags)]
    assert_array_equal(results, [[2**30, 300], [2**30, 300], [-56, 44], [200, 44]])


def case_absi_of_the_least_integer(flags):
    program = Program()
    for bits in 8, 16, 32:
        x = program.argument(np.array([-(2 ** (bits - 1)), -5, 5], f"i{bits // 8}"))
        size = program.upstream(f"math.absi {x.name} : $T", x.shape, x.element)
        program.returns(convert(program, "extsi", size, "i64"))
    assert_array_equal(program.run(*flags), [[-(2**n), 5, 5] for n in (7, 15, 31)])


def case_integer_powers(flags):
    program, wanted = Program(), []
    for element, large in ("f32", 1e20), ("f16", 1000):
        x = np.array([0.0, -0.0, -1, -1.5, large, np.inf], FLOATS[element])
        base = program.argument(x)
        for exponent in -3, -2, 0, 2, 9, 2**24 + 1:
            exponents = np.full(x.shape, exponent, "i4")
            for given in program.constant(exponents), program.argument(exponents):
                text = f"math.fpowi {base.name}, {given.name} : $T, {given.type}"
                program.returns(program.upstream(text, x.shape, element))
                with np.errstate(all="ignore"):
                    wanted.append((x.astype("f8") ** exponent).astype(x.dtype))
    for actual, array in zip(program.run(*flags), wanted, strict=True):
        assert_allclose(actual, array, rtol=2e-5)


run_cases(globals())
