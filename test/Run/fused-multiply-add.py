# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""`math.fma` rounds once, as exact fractions tell."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from cases import run_cases
from compare import assert_same_bits, without_payloads
from programs import Program
from schemes import FLOATS

np.seterr(all="ignore")


def round_once(a, b, c, info):
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if exact == 0:
        return a * b + c
    # The denominator is a power of two.
    binade = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    unit = Fraction(2) ** (max(binade, info.minexp) - info.nmant)
    size = round(abs(exact) / unit) * unit
    return (math.inf if size > float(info.max) else float(size)) * (1 if exact > 0 else -1)


def draw_operands(dtype):
    rng, info, count = np.random.default_rng(0), ml_dtypes.finfo(dtype), 600
    least = float(info.smallest_subnormal)
    ends = [0.0, -0.0, 1.5, least, -float(info.tiny), float(info.max), -np.inf, np.nan]
    any_bits = np.frombuffer(rng.bytes(3 * count * info.bits // 8), dtype).astype("f8")
    a, b = rng.standard_normal((2, count)).astype(dtype).astype("f8")
    # 1.5 times a number whose last bit is set is a tie, which the least addend decides.
    odd = 1 + float(info.eps) * (2 * rng.integers(20, size=count) + 1)
    tiny = math.sqrt(least) * 2.0 ** rng.integers(0, 8, count)
    groups = [
        np.transpose(list(itertools.product(ends, repeat=3))),
        any_bits.reshape(3, count),
        [a, b, -a * b],
        [a, b, rng.standard_normal(count) * 2.0 ** rng.integers(-70, 10, count)],
        [odd, np.full(count, 1.5), rng.choice([least, -least, 0], count)],
        [a * tiny, b * tiny, least * rng.integers(-999, 999, count)],
    ]
    return np.concatenate(groups, axis=1).astype(dtype)


PROGRAM, WANTED = Program(), []
for element in "f16", "bf16", "f32", "f64":
    operands, limits = draw_operands(FLOATS[element]), ml_dtypes.finfo(FLOATS[element])
    names = ", ".join(PROGRAM.argument(operand).name for operand in operands)
    PROGRAM.returns(PROGRAM.upstream(f"math.fma {names} : $T", operands[0].shape, element))
    numbers = [round_once(*triple, limits) for triple in operands.astype("f8").T.tolist()]
    WANTED.append(np.array(numbers, FLOATS[element]))


def case_every_type(flags):
    assert_same_bits(without_payloads(PROGRAM.run(*flags)), without_payloads(WANTED))


run_cases(globals())
