# REQUIRES: numpy, gpu
# RUN: %python %s --target=cuda "--target=cuda --chip=sm_80"
"""Each format in the kernels for one, few and many rows, on whole tiles and on odd sizes."""

import itertools
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cases import targets
from compare import assert_within_matmul_bound
from programs import Program
from schemes import FLOATS
from tensor_cores import CASES

# M, N, K, and the rows of a prefill tile, or "?" for a dynamic M, or "row" for that kernel.
SHAPES = [
    (1, 40, 2304, 0),
    (1, 13824, 259, "row"),
    (1, 33, 9000, "row"),
    (2, 33, 1283, 0),
    (3, 48, 768, 0),
]
SHAPES += [(5, 64, 1024, 0), (16, 64, 4096, 0), (100, 300, 500, 96)]
SHAPES += [(37, 70, 1283, 0), (170, 300, 1283, 160), (20, 45, 400, "?")]
# These have a dynamic K.
DYNAMIC = [(3, 40, 1280, 0), (9, 33, 1283, 0), (170, 300, 1283, 96), (170, 300, 0, 96)]


def check(name, flags):
    lhs_kind, scheme = CASES[name]
    rng, program = np.random.default_rng(0), Program()
    is_plain = isinstance(lhs_kind, str)
    shapes = [
        (*shape, []) for shape in SHAPES[: None if name in ("int4", "ternary x int8") else -1]
    ]
    if name == "int4/128 x int8":
        # Its tile goes in two pieces, which integers allow only some heights for.
        shapes.append((250, 130, 384, 208, []))
    if name in ("int4", "nvfp4", "zero points", "fp8 blocks", "mxfp4 x fp8", "int4 x f32"):
        shapes += [(*shape, [1]) for shape in DYNAMIC]
    for rows, columns, depth, tile, k_axes in shapes:
        is_dynamic, kernel = tile == "?", ""
        # Without `wgmma`, operands that are split or have short blocks have only the batch kernel.
        needs_wgmma = re.search("x f32|x fp8|(fp8|int8) blocks|(int4|mxfp4|table|_k) x", name)
        has_tiles = not (needs_wgmma and "--chip=sm_80" in flags)
        if tile == "row":
            kernel = 'family = "row", rows = 1, columns = 112, warps = 32'
        elif tile and not is_dynamic and has_tiles:
            family = "prefill" if "--chip=sm_80" in flags else "warpgroup"
            kernel = f'family = "{family}", rows = {tile}, columns = 128, warps = 8'
        spread = rng.uniform(0.2, 2, (rows + columns, 1)) * np.linspace(1, 4, depth)
        x, w = np.split(np.float32(rng.standard_normal(spread.shape) * spread), [rows])
        lhs = program.argument(
            x.astype(FLOATS[lhs_kind if is_plain else "f32"]), [0] * is_dynamic + k_axes
        )
        lhs = lhs if is_plain else program.quantize(lhs, lhs_kind)
        rhs = program.quantize(program.argument(w, k_axes, weight=True), scheme)
        product = program.matmul(lhs, rhs, (lhs.shape[0], columns), kernel=kernel)
        program.returns(product, program.dequantize(rhs))
        program.returns(program.cast(lhs, "f32") if is_plain else program.dequantize(lhs))
    results, problems = program.run(*flags), []
    rounded = FLOATS[lhs_kind] if is_plain else FLOATS["f8E4M3FN"] if "fp8" in name else None
    for product, weights, activations in zip(*[iter(results)] * 3, strict=True):
        zeros = np.abs(weights).max(initial=0) * (scheme.mode in ("zero_point", "offset"))
        try:
            assert_within_matmul_bound(product, activations, weights.T, "", zeros, rounded)
        except AssertionError as error:
            problems.append(f"M={len(product)}: {error}".strip())
    return problems


def report(case):
    try:
        problems = check(*case)
    except AssertionError as error:
        problems = [str(error).split("func.func")[0][-300:]]
    for problem in problems:
        print(*case, problem, flush=True)
    return not problems


with ThreadPoolExecutor(os.cpu_count()) as pool:
    passed = list(pool.map(report, itertools.product(CASES, targets())))
print(f"{sum(passed)} of {len(passed)} passed")
sys.exit(not all(passed))
