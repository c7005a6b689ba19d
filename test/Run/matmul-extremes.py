# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""The inputs that break hand-written matmul kernels, drawn over formats and orientations."""

import ml_dtypes
import numpy as np
from cases import sweep, targets
from compare import assert_within_matmul_bound
from draw import draw_store, pick
from numpy.testing import assert_array_equal
from programs import Program
from schemes import FLOATS, SCALES, Scheme

RANGES = {"q8f": (-128, 127), "q8s": (-127, 127), "q4f": (-8, 7), "q2f": (-2, 1), "q2s": (-1, 1)}
RANGES |= {"e4m3": (-448, 448), "e5m2": (-57344, 57344), "e2m1": (-6, 6), "e2m3": (-7.5, 7.5)}
INTEGERS = [value for value in RANGES if value.startswith("q")]


def add_side(rng, program, lines, depth, value, along_last, scale="f32", factor=1.0):
    """Each line holds only the least code or only the greatest. Returns it as lines x K too."""
    ends = np.resize(np.float32(RANGES[value]), lines)[:, None].repeat(depth, 1)
    block = pick(rng, [(), (1, "*"), (1, 32), (1, 100), (1, 4096)])
    floats = ends * np.float32(factor)
    stored = floats if along_last else floats.T.copy()
    scheme = Scheme(value, block if along_last else block[::-1], *draw_store(rng, value, 2), scale)
    scales = np.full(scheme.storage(stored.shape)[1][1], factor).astype(FLOATS[SCALES[scale]])
    weight = rng.random() < 0.7
    given = {"scales": program.argument(scales, weight=weight)}
    return program.quantize(program.argument(stored, weight=weight), scheme, given=given), floats


def check_integers(rng, program, transposed):
    """Sums that pass 2^24 and 2^31 are exact, where no scale changes along K."""
    depth = pick(rng, [100_003, 140_000])
    lhs, x = add_side(rng, program, 2, depth, pick(rng, ["q8f", "q8f", *INTEGERS]), True)
    rhs, w = add_side(rng, program, 3, depth, pick(rng, ["q8f", "q8f", *INTEGERS]), transposed)
    program.returns(program.matmul(lhs, rhs, (2, 3), transposed))
    if all(set(side.scheme.block) <= {1, "*"} for side in (lhs, rhs)):
        return lambda y: assert_array_equal(
            y, np.float32(np.float64(x) @ np.float64(w).T), str(program)
        )
    return lambda y: assert_within_matmul_bound(y, x, w.T, program)


def check_scales(rng, program, transposed):
    """Scales at the ends of their types, with activations that bring the products back."""
    scale, value, depth = pick(rng, list(SCALES)), pick(rng, list(RANGES)), pick(rng, [67, 1001])
    info = ml_dtypes.finfo(FLOATS[SCALES[scale]])
    factor = pick(
        rng, [max(float(info.smallest_subnormal), 2.0**-120), min(float(info.max), 2.0**100)]
    )
    rhs, w = add_side(rng, program, 19, depth, value, transposed, scale, factor)
    x = np.float32(rng.standard_normal((pick(rng, [1, 3, 19]), depth)) * factor**-0.5)
    program.returns(program.matmul(program.argument(x), rhs, (len(x), 19), transposed))
    return lambda y: assert_within_matmul_bound(y, x, w.T, program)


def check_f16_sums(rng, program, transposed):
    """The sum passes 65,504 on its way to a result that f16 holds."""
    depth = pick(rng, [2049, 100_001])
    rhs, w = add_side(rng, program, 5, depth, pick(rng, list(RANGES)), transposed, "f32", 2.0**-7)
    x = np.where(np.arange(depth) < depth // 2, 60000, -60000).astype(np.float16)[None]
    x[0, -1] = 1
    program.returns(program.matmul(program.argument(x), rhs, (1, 5), transposed, "f16"))
    return lambda y: assert_within_matmul_bound(y, x, w.T, program)


def check(rng):
    program = Program()
    case = pick(rng, [check_integers, check_scales, check_f16_sums])
    check_result = case(rng, program, rng.random() < 0.6)
    for flags in targets():
        check_result(program.run(*flags)[0])


sweep(check, 24)
