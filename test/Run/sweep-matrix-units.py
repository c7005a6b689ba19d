# REQUIRES: numpy
# RUN: %python %s --cpu=native+emulated-amx --cpu=x86-64+emulated-amx --cpu=native
"""Random matmuls in each family that stages or zips its operands, against their bounds.

amx.test and aarch64.test run it on other targets.
"""

import numpy as np
from cases import draw_targets, multiplies_pairs, sweep
from compare import assert_within_matmul_bound
from draw import draw_scheme, pick, some_axes
from programs import Program
from schemes import FLOATS, INT4, INT8, K_QUANTS, NVFP4, TERNARY, Scheme

BY_ROW = [TERNARY, TERNARY.stored_as("packed_base3"), INT8, Scheme("q5f", ("*",), "packed_bits")]
BY_ROW += [Scheme("u8", ("*",), "native", mode="zero_point"), Scheme("u4", ("*",), mode="offset")]
LONG = [Scheme("q2s", (256,), scale="f16"), Scheme("u4", (320,), scale="f16", mode="zero_point")]
SHORT = [INT4, NVFP4, *K_QUANTS.values(), Scheme("q8f", (32,), "native", scale="f16")]
PLANS = {
    "amx-int8": 'family = "amx-int8"',
    "amx-bf16": 'family = "amx-bf16"',
    "bfmmla": 'family = "bfmmla"',
    "dpbf16": 'family = "dpbf16"',
    "mmla": 'family = "mmla", rows = 16, columns = 4',
    "staged-dot": 'family = "staged-dot", rows = 6, columns = 32',
}


def draw_formats(rng, family):
    """The schemes of the two sides, where None is `bf16`."""
    in_blocks = Scheme("q8s", (pick(rng, [32, 256]),), "native")
    if family == "amx-int8":
        return INT8, pick(rng, BY_ROW + LONG)
    if family == "mmla":
        return pick(rng, [INT8, in_blocks]), pick(rng, [TERNARY, *BY_ROW[2:], *LONG, *SHORT])
    if family == "staged-dot":
        return pick(rng, [INT8, in_blocks]), pick(rng, [*BY_ROW[:2], *LONG, *SHORT[:-1]])
    if family == "amx-bf16" and rng.random() < 0.4:
        return pick(rng, [INT8, in_blocks]), pick(rng, SHORT)
    other = draw_scheme(rng, 2, pick(rng, ["e4m3", "e2m3", "u4", "q3f", "e5m2"]))
    return None, pick(rng, [None, None, TERNARY, INT8, other, other, other, *SHORT[:4]])


def check(rng):
    (flags, *_) = draw_targets(rng)
    families = ["mmla", "bfmmla"] if "aarch64" in flags[0] else ["amx-int8", "amx-bf16"] * 2
    if flags == ["--cpu=native"]:
        families = ["dpbf16"] * 3 * multiplies_pairs(flags)
    family = pick(rng, families + ["staged-dot"] * ("trap" not in flags[0]))
    lhs_scheme, scheme = draw_formats(rng, family)
    rows, columns = pick(rng, [1, 7, 16, 17, 32, 45, 150]), pick(rng, [5, 16, 32, 47, 130])
    depth, batch = pick(rng, [3, 64, 100, 256, 300, 768, 1000]), pick(rng, [(), (), (), (2,)])
    depth = max(depth, 64) if lhs_scheme and family == "amx-bf16" else depth
    transposed = bool(lhs_scheme) or rng.random() < 0.7
    x = rng.standard_normal((*batch, rows, depth)).astype(FLOATS["f32" if lhs_scheme else "bf16"])
    w = rng.standard_normal((*batch, columns, depth)).astype(FLOATS["f32" if scheme else "bf16"])

    program = Program()
    is_dynamic = rng.random() < 0.4
    k_axes = [-1] * (family != "amx-int8" and rng.random() < 0.2)
    lhs = seen = program.argument(x, [a % x.ndim for a in [-2] * is_dynamic + k_axes])
    if lhs_scheme:
        # Only a quantization that has no other use is fused.
        lhs = program.quantize(lhs, lhs_scheme)
        seen = pick(rng, [lhs, program.quantize(program.argument(x), lhs_scheme)])
    w = w if transposed else w.mT.copy()
    rhs = program.argument(w, some_axes(rng, w.ndim) * bool(k_axes))
    if scheme:
        # Weights that don't depend on an argument are laid out in panels.
        in_store = not lhs_scheme and scheme != TERNARY and rng.random() < 0.3
        rhs = program.quantize(rhs if in_store else program.constant(w), scheme)
    shape = (*batch, None if is_dynamic else rows, columns)
    element = pick(rng, ["f32", "bf16"])
    program.returns(program.matmul(lhs, rhs, shape, transposed, element, kernel=PLANS[family]))
    for side in seen, rhs:
        program.returns(program.dequantize(side) if side.scheme else program.cast(side, "f32"))

    product, activations, weights = program.run(*flags)
    zeros = np.abs(weights).max() * bool(scheme and scheme.mode in ("zero_point", "offset"))
    rounded = None
    if "bf" in family and scheme:
        rounded = "both" if lhs_scheme else FLOATS["bf16"]
    weights = weights.mT if transposed else weights
    assert_within_matmul_bound(product, activations, weights, f"{flags}\n{program}", zeros, rounded)


sweep(check, 80)
