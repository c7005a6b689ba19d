# REQUIRES: numpy, mpi
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %mpi
"""Whole layers that are split across MPI ranks, against the program on one."""

import sys
from dataclasses import replace

import numpy as np
from checkpoints import save
from commands import run_tool
from programs import Program, Text
from schemes import INT4
from tiny_decoders import MODEL, draw_step

MPI, *LAUNCH = sys.argv[1:]
RNG = np.random.default_rng(0)


def split(program, ranks):
    return program.after(f"--qnt-shard=ranks={ranks} split=layers mpi={MPI}")


def run(program, ranks, *flags):
    return program.run("--threads=1", *flags, launcher=[*LAUNCH, "-n", ranks])


# Heads and their caches stay on a rank. The first writes its share of those.
model = replace(MODEL, hidden=256, heads=8, groups=4, ffn=384)
for ranks, cache, start, count in (2, "f16", 0, 9), (4, "int8", 260, 1):
    program = draw_step(model, cache, start, count)
    shared = split(program, ranks)
    assert str(shared).count("= shard.all_reduce") == 2 * model.layers, shared
    for got, whole in zip(run(shared, ranks), program.run(), strict=True):
        wanted = np.float64(whole[tuple(map(slice, got.shape))])
        assert got.ndim < 4 or got.shape[1] == model.groups // ranks
        # A sum in another order may round an activation the other way.
        assert np.linalg.norm(got - wanted) <= 0.03 * np.linalg.norm(wanted)
message = run_tool(
    "quant-opt", "--qnt-shard=ranks=3 split=layers", input=str(program), expect_failure=True
).stderr
assert "= 4 into 3 equal shares" in message and "would be ranks=2" in message, message

# Each expert is cut, and each rank takes its shares from one checkpoint.
program = Program()
x, experts = (
    program.argument(RNG.standard_normal((5, 64), "f4")),
    program.argument(RNG.integers(0, 3, (5, 2))),
)
for shape in (3, 128, 64), (3, 64, 128):
    w = program.quantize(program.argument(RNG.standard_normal(shape, "f4"), weight=True), INT4)
    x = program.routed(x, w, experts, (5, 2, shape[1]))
(expected,) = program.returns(x).reference()
save("weights.safetensors", dict(zip(("up", "down"), program.inputs[2:], strict=True)))
text = (
    str(program)
    .replace("{qnt.weight}", '{qnt.weight = "up"}', 1)
    .replace("{qnt.weight}", '{qnt.weight = "down"}')
)
shared = split(Text(text, program.inputs[:2], 1), 4)
assert str(shared).count("= shard.all_reduce") == 1, shared
np.testing.assert_allclose(run(shared, 4, "--weights=weights.safetensors")[0], expected, atol=1e-3)
