# REQUIRES: numpy, mpi
# RUN: %python %s %mpi
"""Programs that are split across MPI ranks, against the interpreter on the whole."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from commands import attempt
from compare import assert_same_bits, assert_within_matmul_bound
from programs import Program, Text
from schemes import INT4, INT8, K_QUANTS, NVFP4, TERNARY, Scheme

MPI, *LAUNCH = sys.argv[1:]
RNG = np.random.default_rng(0)
N, K = 32, 256
CASES = [
    (TERNARY, "calibration = abs_mean"),
    (TERNARY, ""),
    (INT8, ""),
    (INT4, ""),
    (NVFP4, ""),
    (Scheme("u4", (4, "*"), mode="zero_point"), ""),
    (Scheme("e4m3", ("*", 8), "native", scale="f16", global_scale="bf16"), ""),
    (Scheme("u2", ("*", "*"), axis=-1, mode="offset"), ""),
    (NVFP4, "calibration = search"),
    (replace(K_QUANTS["q5_k"], super_block=(64,)), "calibration = search"),
]


def split(program, ranks, axis):
    return program.after(f"--qnt-shard=ranks={ranks} split={axis} mpi={MPI}")


def run(program, ranks):
    return program.run("--threads=1", launcher=[*LAUNCH, "-n", ranks])


def draw_weights():
    """Each rank would calibrate its share differently."""
    spread = np.outer(np.geomspace(1, 9, N), np.geomspace(7, 1, K))
    return (RNG.standard_normal((N, K)) * spread + 0.5).astype("f4")


# A product with the identity is the dequantized weights, and so shows every scale.
for ranks, axis in [(2, "n"), (2, "k"), (4, "n"), (4, "k")]:
    program = Program()
    identity = program.argument(np.eye(K, dtype="f4"))
    for scheme, options in CASES:
        floats, given = program.argument(draw_weights(), weight=True), {}
        if scheme.super_block:
            given["importance"] = program.argument(RNG.random(K, "f4"), weight=True)
        weights = program.quantize(floats, scheme, options, given)
        program.returns(program.matmul(identity, weights, (K, N)))
    shared = split(program, ranks, axis)
    share = f"tensor<{N // ranks}x{K}xf32>" if axis == "n" else f"tensor<{N}x{K // ranks}xf32>"
    assert str(shared).count(f"{share} {{qnt.share") == len(CASES), shared
    for actual, expected in zip(run(shared, ranks), program.run(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-5)

# Stored weights, in the other orientation, with quantized activations of any number of rows.
for ranks, axis in [(4, "n"), (2, "k")]:
    scheme = Scheme("u4", (32, 1), axis=-2, scale="f16", mode="zero_point")
    maker = Program()
    made = maker.quantize(maker.argument(draw_weights().T.copy()), scheme)
    *storage, dense = maker.returns(made, maker.dequantize(made)).reference()
    x = RNG.standard_normal((3, K), "f4")
    q, a = f"!qnt.tensor<{K}x{N}xf32, {scheme}>", f"!qnt.tensor<?x{K}xf32, {INT8}>"
    program = Text(
        f"""func.func @main(%x: tensor<?x{K}xf32>, %w: {q} {{qnt.weight}})
            -> (tensor<?x{N}xf16>, tensor<?x{N}xf32>, tensor<?x{K}xf32>) {{
          %a = qnt.quantize %x : (tensor<?x{K}xf32>) -> {a}
          %y = qnt.matmul %a, %w : ({a}, {q}) -> tensor<?x{N}xf16>
          %z = qnt.matmul %x, %w : (tensor<?x{K}xf32>, {q}) -> tensor<?x{N}xf32>
          %d = qnt.dequantize %a : ({a}) -> tensor<?x{K}xf32>
          return %y, %z, %d : tensor<?x{N}xf16>, tensor<?x{N}xf32>, tensor<?x{K}xf32>
        }}""",
        [x, *storage],
        3,
    )
    shared = split(program, ranks, axis)
    y, z, rounded = run(shared, ranks)
    assert_same_bits([rounded], program.reference()[2:])
    assert_within_matmul_bound(y, rounded, dense)
    assert_within_matmul_bound(z, x, dense)

# Ternary weights stay exact, though one rank has only zeros. Gathering keeps a zero's sign, and
# the products here underflow to -0.
program, weights = Program(), np.zeros((N, K), "f4")
weights[: N // 2, :3] = [-(2.0**-40), 0, 2.0**-40]
x = program.argument(np.eye(1, K, dtype="f4"))
trits = program.quantize(program.argument(weights, weight=True), TERNARY)
program.returns(program.matmul(x, trits, (1, N)), program.matmul(x, trits, (1, N), element="f16"))
expected = [weights[None, :, 0], weights[None, :, 0].astype("f2")]
assert_same_bits(run(split(program, 2, "n"), 2), expected)

# A NaN on one rank spoils a shared scale on all.
program, weights = Program(), draw_weights()
weights[1, -1] = np.nan
x = program.argument(np.eye(1, K, dtype="f4"))
program.returns(
    program.matmul(x, program.quantize(program.argument(weights, weight=True), INT8), (1, N))
)
shared = split(program, 2, "k")
assert list(np.flatnonzero(np.isnan(run(shared, 2)[0]))) == [1]

with tempfile.TemporaryDirectory() as name:
    done = attempt(*LAUNCH, "-n", 3, *shared.command(Path(name)))
    assert done.returncode and "split for 2 ranks, but 3 started" in done.stderr, done.stderr
