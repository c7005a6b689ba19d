# REQUIRES: numpy
# RUN: %python %s --cpu=native
"""LLVM leaves a long entry function unoptimized, but not its kernels."""

import re

import numpy as np
from programs import Program, Text, assert_same_bits, run_cases

program = Program()
value = program.argument(np.random.default_rng(0).standard_normal((3, 40), np.float32), [0])
for _ in range(1050):
    value = program.cast(program.cast(value, "bf16"), "f32")
program.returns(value)


def case_results(flags):
    assert_same_bits(program.run(*flags), program.reference())


text = str(Text(str(program), program.inputs, 1).after("--qnt-to-llvm"))
unoptimized = re.findall(r"llvm.func [^@]*@(\S+)\(.*optimize_none", text)
assert {name.removeprefix("qnt.body.") for name in unoptimized} == {"main"}, unoptimized

run_cases(globals())
