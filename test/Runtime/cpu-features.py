# REQUIRES: numpy, qemu
# RUN: %python %s
"""Code for a newer CPU returns an error, and never meets an illegal instruction."""

import numpy as np
from emulate import emulate
from programs import Program
from schemes import INT8

program = Program()
x = program.quantize(program.argument(np.full((2, 64), 127, "f4")), INT8)
w = program.quantize(program.argument(np.full((3, 64), 127, "f4"), weight=True), x.scheme)
program.returns(program.matmul(x, w, (2, 3)))

for arch, cpu, machine, missing in [
    ("x86_64", "x86-64", "qemu64", None),
    ("x86_64", "x86-64-v3", "max", None),
    ("x86_64", "x86-64-v3", "Nehalem", "movbe"),
    ("x86_64", "x86-64-v3", "max,-avx2", "avx2"),
    ("x86_64", "x86-64-v4", "max", "avx512f"),
    ("aarch64", "cortex-a76", "cortex-a76", None),
    ("aarch64", "neoverse-v1", "max", None),
    ("aarch64", "cortex-a76", "cortex-a53", "lse"),
]:
    outcome = emulate(program, arch, cpu, machine)
    if missing:
        assert "exited with 1" in outcome, outcome
        assert f"this code needs {missing}, which this CPU lacks" in outcome, outcome
    else:
        np.testing.assert_array_equal(outcome, np.full((1, 2, 3), 127 * 127 * 64))
