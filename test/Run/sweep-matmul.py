# REQUIRES: numpy
# RUN: %python %s %targets
"""Checks plain and routed matmuls of every format against their bound, on random programs."""

from dataclasses import replace

import numpy as np
from cases import draw_targets, multiplies_pairs, sweep
from compare import assert_within_matmul_bound
from draw import draw_calibration, draw_rounding, draw_scheme, pick, some_axes, with_super_blocks
from programs import Program
from schemes import FLOATS, K_QUANTS, TERNARY, Scheme


def draw_batches(rng):
    if rng.random() < 0.75:
        return (), ()
    return pick(rng, [((2,), ()), ((2, 3), ()), ((3,), (3,)), ((), (2,)), ((2, 1), (3,))])


def draw_experts(rng, tokens, count, lenient):
    """Some experts are popular, and some idle."""
    numbers = np.arange(-lenient, count + 2 * lenient, dtype=pick(rng, ["i4", "i8"]))
    shares = rng.dirichlet(np.full(len(numbers), pick(rng, [0.3, 5])))
    return rng.choice(numbers, (tokens, pick(rng, [1, 2, 3, 8])), p=shares)


def draw_lhs_scheme(rng, rank):
    style = rng.random()
    if style < 0.3:
        return None
    if style < 0.7:
        block = pick(rng, ["*", "*", 32, 32, 256, 16, 48])
        return Scheme(pick(rng, ["q8s", "q8s", "q8f"]), (block,), "native")
    return draw_scheme(rng, rank, pick(rng, ["q8s", "q8s", "q8f", "q2s", "q4f", None]))


def with_long_blocks(rng, scheme, transposed):
    """Blocks that the tuned kernels take."""
    block = pick(rng, [1, 1, 1, 24]), pick(rng, ["*", 16, 32, 32, 48, 64, 128, 256, 512])
    return replace(scheme, block=block if transposed else block[::-1])


def find_zero_terms(scheme, storage, shape):
    if scheme.mode not in ("zero_point", "offset"):
        return np.zeros(shape)
    if scheme.super_block:
        # They are what a code of 0 stands for.
        program = Program()
        parts = [program.argument(part) for part in (storage[0] * 0, *storage[1:])]
        program.returns(program.dequantize(program.assemble(parts, shape, scheme)))
        return np.float64(program.reference()[0])
    terms = np.float64(storage[2])
    if scheme.mode == "zero_point":
        terms = -terms * np.float64(storage[1]) * np.float64(storage[3] if storage[3:] else 1)
    for axis, size in zip(range(-1, -9, -1), scheme.block[::-1], strict=False):
        terms = terms if size == "*" else terms.take(np.arange(shape[axis]) // size, axis)
    return np.broadcast_to(terms, shape)


def check(rng):
    rows = pick(rng, [1, 1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 27, 32, 33, 63, 70])
    columns = pick(rng, [1, 5, 16, 37, 64, 100, 256, 300, 517])
    depth = pick(rng, [1, 7, 16, 32, 48, 100, 203, 256, 272, 640, 1000])
    if rng.random() < 0.1:
        rows, depth = min(rows, 5), pick(rng, [2560, 2817, 5200])
    if rng.random() < 0.04:
        rows, columns, depth = rng.permutation([0, 3, 20]).tolist()
    lhs_batch, rhs_batch = draw_batches(rng)
    experts = None
    if rng.random() < 0.3:
        count, lenient = pick(rng, [1, 3, 4, 8, 33]), rng.random() < 0.25
        columns, depth = min(columns, 100), min(depth, 640)
        experts = draw_experts(rng, pick(rng, [rows, rows, 4 * rows]), count, lenient)
        rhs_batch = (count,)
        *lhs_batch, rows = experts.shape[: pick(rng, [1, 2])]
    transposed = rng.random() < 0.6
    lhs_shape = (*lhs_batch, rows, depth)
    rhs_shape = (*rhs_batch, *((columns, depth) if transposed else (depth, columns)))

    program = Program()
    x = rng.standard_normal(lhs_shape).astype(FLOATS[pick(rng, ["f32", "f32", "f16", "bf16"])])
    lhs = program.argument(x, some_axes(rng, x.ndim))
    if lhs_scheme := draw_lhs_scheme(rng, x.ndim):
        options = f"{draw_calibration(rng, lhs_scheme)} {draw_rounding(rng)}"
        seen = lhs = program.quantize(lhs, lhs_scheme, options)
        # Only a quantization that has no other use is fused.
        if rng.random() < 0.7:
            seen = program.quantize(program.argument(x), lhs_scheme, options)
    w = np.float32(rng.standard_normal(rhs_shape))
    origin = pick(rng, ["call", "load", "load", "load", "compile"])
    if origin == "compile":
        rhs = program.constant(w)
    else:
        rhs = program.argument(w, some_axes(rng, w.ndim), weight=origin == "load")
    scheme = TERNARY if rng.random() < 0.4 else draw_scheme(rng, w.ndim, "q2s", "symmetric")
    if rng.random() < 0.65:
        values = [None, None, None, "q8f", "q4f", "e2m1", "e4m3", "u4"]
        scheme = draw_scheme(rng, w.ndim, pick(rng, values))
    if scheme.block and rng.random() < 0.7:
        scheme = with_long_blocks(rng, scheme, transposed)
    scheme = with_super_blocks(rng, scheme, 0.15)
    if rng.random() < 0.15:
        scheme = pick(rng, list(K_QUANTS.values()))
    if rng.random() < 0.95:
        rhs = program.quantize(rhs, scheme, draw_calibration(rng, scheme))

    lines = (*np.broadcast_shapes(lhs_batch, rhs_batch), rows) if experts is None else experts.shape
    shape = (*lines, columns)
    dynamic = some_axes(rng, len(shape))
    shape = tuple(None if axis in dynamic else extent for axis, extent in enumerate(shape))
    element = pick(rng, ["f32", "f32", "f16", "bf16"])
    if experts is None:
        program.returns(program.matmul(lhs, rhs, shape, transposed, element))
    else:
        index = program.argument(experts, some_axes(rng, 2))
        program.returns(program.routed(lhs, rhs, index, shape, transposed, element, lenient))
    program.returns(program.dequantize(rhs) if rhs.scheme else rhs)
    program.returns(program.dequantize(seen) if lhs_scheme else program.cast(lhs, "f32"), rhs)

    product, weights, activations, *storage = program.reference()
    zeros = find_zero_terms(rhs.scheme or TERNARY, storage, weights.shape)
    if transposed:
        weights, zeros = weights.mT, zeros.mT
    if experts is not None:
        exists = ((experts >= 0) & (experts < count))[..., None, None]
        activations = (activations[:, None] if x.ndim == 2 else activations)[:, :, None]
        activations = np.where(exists, activations, 0)
        weights, zeros = (np.where(exists, a[experts % count], 0) for a in (weights, zeros))
    axes = ... if experts is None else np.s_[:, :, None]
    assert_within_matmul_bound(product[axes], activations, weights, f"the interpreter\n{program}")
    for flags in draw_targets(rng):
        product = program.run(*flags)[0][axes]
        rounded = None
        if "--target=cuda" in flags and not lhs_scheme and x.itemsize == 2:
            rounded = x.dtype
        if "--target=cuda" in flags and lhs_scheme and lhs_scheme.value == "e4m3":
            rounded = FLOATS["f8E4M3FN"]
        # Under 13 rows, AMD's kernels round nothing.
        has_many_rows = np.prod(x.shape[:-1]) >= 13
        takes_bf16 = "--aarch64=neoverse-v2" in flags or (has_many_rows and multiplies_pairs(flags))
        if takes_bf16 and not lhs_scheme and x.dtype == FLOATS["bf16"]:
            rounded = x.dtype
        context = f"{flags}\n{program}"
        assert_within_matmul_bound(product, activations, weights, context, zeros, rounded)


sweep(check, 110)
