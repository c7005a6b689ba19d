# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""Sizes are computed ahead of their branches, and mustn't matter where those aren't taken."""

import numpy as np
from cases import run_cases
from programs import Text

TEXT = """
func.func @main(%x: tensor<?xf32>, %n: index) -> tensor<1xi32> {{
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1.0 : f32
  %narrow = qnt.cast %x : (tensor<?xf32>) -> tensor<?xf16>
  %found = qnt.argmax %narrow axis = 0 : (tensor<?xf16>) -> tensor<1xi32>
  %taken = arith.cmpi sgt, %n, %c0 : index
  %y = scf.if %taken -> tensor<1xi32> {{
    %size = {size} : index
    %ones = qnt.fill %one sizes(%size) : (f32, index) -> tensor<?xf32>
    %first = qnt.argmax %ones axis = 0 : (tensor<?xf32>) -> tensor<1xi32>
    scf.yield %first : tensor<1xi32>
  }} else {{
    scf.yield %found : tensor<1xi32>
  }}
  return %y : tensor<1xi32>
}}"""
X = np.arange(2000, dtype=np.float32)


def case_sizes(flags):
    for size, n, wanted in (
        ("arith.muli %n, %c64", -1000, 1999),
        ("arith.divui %c64, %n", 0, 1999),
        ("arith.divui %c64, %n", 4, 0),
    ):
        assert Text(TEXT.format(size=size), [X, np.int64(n)], 1).run(*flags)[0] == [wanted]


run_cases(globals())
