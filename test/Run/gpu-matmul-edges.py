# REQUIRES: numpy, gpu
# RUN: %python %s --target=cuda "--target=cuda --chip=sm_80"
"""What the GPU's tuned kernels do beside plain products."""

import itertools

import numpy as np
from cases import run_cases
from compare import assert_within_matmul_bound
from native import Native
from programs import Program
from schemes import FLOATS, INT4, INT8, NVFP4, TERNARY
from tensor_cores import CASES

rng = np.random.default_rng(0)


def draw(*shape, element="f32"):
    return rng.standard_normal(shape, np.float32).astype(FLOATS[element])


def prefill(flags, rows, columns=128):
    has_wgmma = "--chip=sm_80" not in flags and name_own_chip() == "--chip=sm_90a"
    family = "warpgroup" if has_wgmma else "prefill"
    return f'family = "{family}", rows = {rows}, columns = {columns}, warps = 8'


def check_tiles(flags, x, w, kernel, element):
    program = Program()
    rhs = program.quantize(program.argument(w, weight=True), INT4)
    shape = (*x.shape[:-1], w.shape[-2])
    product = program.matmul(program.argument(x), rhs, shape, element=element, kernel=kernel)
    actual, weights = program.returns(product, program.dequantize(rhs)).run(*flags)
    assert_within_matmul_bound(actual, x, weights.swapaxes(-1, -2), kernel, rounded=x.dtype)


def case_many_tiles_for_each_block(flags):
    x, w = draw(1100, 192, element="bf16"), draw(3001, 192)
    check_tiles(flags, x, w, prefill(flags, 32), "bf16")
    check_tiles(flags, x, w[:3000], prefill(flags, 128), "f16")


def case_plain_floats_in_tall_tiles(flags):
    fallback = 'family = "batch", rows = 8, columns = 32, warps = 4, up_to = 1>, <'
    program, operands = Program(), []
    sizes = [((), 700, 392, 1544), ((2,), 130, 136, 72), ((), 70, 131, 77)]
    for element, transposed, (batch, m, n, k) in itertools.product(
        ("f32", "bf16"), (True, False), sizes
    ):
        x, w = draw(*batch, m, k, element=element), draw(*batch, k, n, element=element)
        rhs = program.argument(np.ascontiguousarray(w.mT if transposed else w))
        kernel = fallback + prefill(["--chip=sm_80"] if element == "f32" else flags, 128)
        product = program.matmul(
            program.argument(x), rhs, (*batch, m, n), transposed, kernel=kernel
        )
        program.returns(product)
        operands.append((x, w, f"{element} {transposed} {x.shape}"))
    for product, (x, w, case) in zip(program.run(*flags), operands, strict=True):
        assert_within_matmul_bound(product, x, w, case)


def case_wide_tiles(flags):
    check_tiles(
        flags, draw(150, 520, element="f16"), draw(700, 520), prefill(flags, 64, 256), "f32"
    )


def case_batches(flags):
    for rows, kernel in (1, ""), (70, prefill(flags, 48)):
        x = draw(3, rows, 512, element="bf16")
        check_tiles(flags, x, draw(3, 140, 512), kernel, "bf16")
        check_tiles(flags, x, draw(140, 512), kernel, "f32")


def case_one_row_of_odd_length(flags):
    for depth in 7, 9, 257, 4099:
        check_tiles(flags, draw(1, depth, element="bf16"), draw(40, depth), "", "f32")


def name_own_chip():
    capability = np.zeros((), np.int32)
    Native(Program(), "--target=cuda").call("qnt_cuda_capability", [capability.ctypes.data])
    return "--chip=sm_90a" if capability == 90 else "--chip=sm_80"


def case_unaligned_buffers(flags):
    flags = flags if len(flags) > 1 else [*flags, name_own_chip()]
    for rows, depth, kernel in (
        (1, 512, ""),
        (1, 515, ""),
        (16, 512, ""),
        (100, 512, prefill(flags, 64)),
    ):
        program, y = Program(), np.zeros((rows, 256), FLOATS["bf16"])
        x = program.argument(draw(rows, depth, element="bf16"))
        rhs = program.quantize(program.argument(draw(256, depth), weight=True), INT4)
        program.returns(program.matmul(x, rhs, y.shape, element="bf16", kernel=kernel))
        Native(program, *flags).run_on_gpu(program.inputs, [y], offset=1)
        weights = program.returns(program.dequantize(rhs)).reference()[1]
        assert_within_matmul_bound(y, program.inputs[0], weights.T, rounded=y.dtype)


def case_epilogue(flags):
    for rows, kernel in (1, ""), (100, prefill(flags, 64)):
        program, residual = Program(), draw(rows, 260)
        x = program.argument(draw(rows, 256, element="bf16"))
        rhs = program.quantize(program.argument(draw(260, 256), weight=True), NVFP4)
        other = program.argument(draw(rows, 256, element="bf16"))
        program.inputs[-1] = program.inputs[0]
        plain, fused = (program.matmul(lhs, rhs, (rows, 260), kernel=kernel) for lhs in (x, other))
        added = f"arith.addf {fused.name}, {program.argument(residual).name} : $T"
        product, total = program.returns(plain, program.upstream(added, (rows, 260))).run(*flags)
        np.testing.assert_array_equal(total, product + residual)


def case_nan_weight_stays_in_its_column(flags):
    lhs_scheme, scheme = CASES["fp8 blocks"]
    program, w = Program(), draw(128, 256)
    w[6, 200] = np.nan
    scales = {"scales": program.argument(np.full((1, 2), 0.5, np.float32), weight=True)}
    rhs = program.quantize(program.argument(w, weight=True), scheme, given=scales)
    lhs = program.quantize(program.argument(draw(64, 256)), lhs_scheme)
    # Ampere doesn't multiply FP8.
    kernel = "" if "--chip=sm_80" in flags else prefill(flags, 64)
    (actual,) = program.returns(program.matmul(lhs, rhs, (64, 128), kernel=kernel)).run(*flags)
    assert (np.isnan(actual) == (np.arange(128) == 6)).all()


def case_faint_blocks_beside_large_ones(flags):
    program, x, w = Program(), draw(70, 384), draw(130, 384)
    is_large = np.arange(384) // 32 % 3 == 1
    x[:, is_large] = 0
    w[:, is_large] *= 2.0 ** rng.choice([0, 1, 2, 3, 4, 5, 26, 27, 59], size=(130, 1))
    by_row, scheme = CASES["mxfp4 x fp8"]
    rhs = program.quantize(program.argument(w, weight=True), scheme)
    kernel = prefill(flags, 96) if "warpgroup" in prefill(flags, 96) else ""
    lhs_schemes = by_row, CASES["fp8 blocks"][0], INT8, CASES["int4 x int8"][0]
    for lhs_scheme in lhs_schemes:
        lhs = program.quantize(program.argument(x), lhs_scheme)
        product = program.matmul(lhs, rhs, (70, 130), kernel=kernel)
        program.returns(product, program.dequantize(lhs), program.dequantize(rhs))
    results = zip(lhs_schemes, *[iter(program.run(*flags))] * 3, strict=False)
    for lhs_scheme, product, left, right in results:
        rounded = FLOATS["f8E4M3FN"] if lhs_scheme.value == "e4m3" else None
        assert_within_matmul_bound(product, left, right.T, rounded=rounded)


def case_one_row_is_quantized_in_the_kernel(flags):
    program = Program()
    for depth, element in (5, "f32"), (2560, "bf16"), (4099, "f16"), (16384, "f32"):
        w = program.quantize(program.argument(draw(50, depth), weight=True), TERNARY)
        for size in 0, 1, np.nan, 1e-36 if element != "f16" else 1e-6:
            x = program.argument((draw(1, depth) * size).astype(FLOATS[element]))
            program.returns(program.matmul(program.quantize(x, INT8), w, (1, 50)))
    for actual, expected in zip(program.run(*flags), program.reference(), strict=True):
        # A sum that nearly cancels has the error of its terms.
        typical = np.abs(np.nan_to_num(expected)).mean()
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-42 + 1e-6 * typical)


run_cases(globals())
