# REQUIRES: numpy
# RUN: %python %s --cpu=native
"""A long entry function is cut into parts, and equal ops share a kernel."""

import numpy as np
from cases import run_cases
from compare import assert_same_bits
from programs import Program

program = Program()
value = program.argument(np.random.default_rng(0).standard_normal((3, 40), np.float32), [0])
for _ in range(200):
    value = program.cast(program.cast(value, "bf16"), "f32")
program.returns(value)

wide = Program()
arguments = [wide.argument(np.full(2, index, np.float32), [0]) for index in range(140)]
wide.returns(*(wide.cast(argument, "f16") for argument in arguments[::23]))


def case_results(flags):
    assert_same_bits(program.run(*flags), program.reference())


def case_hundreds_of_parameters(flags):
    assert_same_bits(wide.run(*flags), wide.reference())


text = str(program.after("--qnt-to-llvm"))
assert text.count("llvm.func internal @qnt.part") > 2, text
assert text.count("llvm.func internal @qnt.kernel") == 2, text
assert "optimize_none" not in text, text
assert "optimize_none" in str(wide.after("--qnt-to-llvm"))

run_cases(globals())
