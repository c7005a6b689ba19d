# REQUIRES: numpy, python-package
# RUN: rm -rf %t && mkdir %t && cd %t && %preload %python %s %root
"""A program calls C functions, as docs/calling.md shows."""

import os
import sys
from pathlib import Path

import numpy as np
import qnt
from commands import run_tool
from expect import raises, warns
from programs import Text

section = Path(sys.argv[1], "docs/calling.md").read_text().split("## Your own kernels")[1]
declaration, example = (block.split("\n", 1)[1] for block in section.split("```")[1:4:2])
Path("own.c").write_text(
    "#include <stdint.h>\n"
    + example
    + """
int add_scales(void *stream, float *sums, const int8_t *codes, const float *scales, int8_t k) {
  for (int i = 0; i < 2; ++i)
    sums[i] += codes[4 * i] * scales[i] * k;
  return k == 0 ? 7 : stream != 0;
}"""
)
run_tool(os.environ["CC"], "-O2", "-shared", "-fPIC", "own.c", "-o", "own.so")

chain = f"""{declaration}
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {{
  %a = call @twice(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %b = arith.addf %a, %x : tensor<?xf32>
  %c = call @twice(%b) : (tensor<?xf32>) -> tensor<?xf32>
  %d = arith.addf %c, %a : tensor<?xf32>
  return %d : tensor<?xf32>
}}"""
x = np.arange(100, dtype="f4")
program = Text(chain, [x], 1)
np.testing.assert_array_equal(program.run("--library=own.so")[0], 8 * x)
assert "no library has the C function twice; name one with --library" in program.error()
assert "can't load the library 'absent.so'" in program.error("--library=absent.so")
assert "expected a function that has a body" in program.error("--target=reference")

donating = """
!q = !qnt.tensor<2x4xf32, #qnt.scheme<int8>>
func.func private @add_scales(tensor<2xf32> {qnt.donate = 0}, !q, i8) -> tensor<2xf32>
func.func @main(%sums: tensor<2xf32>, %x: tensor<2x4xf32>, %k: i8) -> tensor<2xf32> {
  %q = qnt.quantize %x : (tensor<2x4xf32>) -> !q
  %new = call @add_scales(%sums, %q, %k) : (tensor<2xf32>, !q, i8) -> tensor<2xf32>
  %change = arith.subf %new, %sums : tensor<2xf32>
  return %change : tensor<2xf32>
}"""
function, sums = qnt.compile(donating, libraries=[Path("own.so")]), np.ones(2, "f4")
np.testing.assert_array_equal(function(sums, np.full((2, 4), 127, "f4"), -2), [-254, -254])
np.testing.assert_array_equal(sums, 1)
with raises("the status of @add_scales must be 0, but is 7"):
    function(sums, np.ones((2, 4), "f4"), 0)
with raises("have it give tensors"):
    qnt.compile(
        """func.func private @twice() -> f32
        func.func @main() -> f32 {
          %y = call @twice() : () -> f32
          return %y : f32
        }""",
        libraries=["own.so"],
    )

# Any pipeline runs from Python.
assert "qnt." not in qnt.run_passes(donating, "qnt-to-linalg, canonicalize")
with warns("remark"):
    qnt.run_passes(donating, "builtin.module(qnt-explain)")
with raises("'no-such-pass' does not refer to a registered pass"):
    qnt.run_passes(donating, "no-such-pass")
