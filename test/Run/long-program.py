# REQUIRES: numpy
# RUN: %python %s --cpu=native
"""A long entry function is cut into parts, and equal ops share a kernel."""

import numpy as np
from programs import Program, Text, assert_same_bits, run_cases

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


text = str(Text(str(program), program.inputs, 1).after("--qnt-to-llvm"))
assert text.count("llvm.func internal @qnt.part") > 2, text
assert text.count("llvm.func internal @qnt.kernel") == 2, text
assert "optimize_none" not in text, text
assert "optimize_none" in str(Text(str(wide), wide.inputs, 1).after("--qnt-to-llvm"))

run_cases(globals())
