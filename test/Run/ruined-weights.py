# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %targets
"""Passes refuse to ruin weights, whether they quantize them now, by folding, or at load."""

from pathlib import Path

import numpy as np
from cases import targets
from commands import assert_refused, run_tool

OFFSET = "value = u4, level = block<[32]>, scale = f16, store = packed_u32, mode = offset"


def weights(fill, **places):
    array = np.full((4, 32), fill, "f4")
    for row, value in places.items():
        array[int(row[1:])] = value
    return array


RUINED = [
    ("isn't finite", "fp8", weights(1, r2=-np.inf)),
    ("isn't finite", "mxfp4", weights(1, r3=np.nan)),
    ("saturate", "int4", weights(1, r1=1e7)),
    ("saturate", OFFSET, weights(1e5)),
    ("blocks", "nvfp4", weights(1, r0=2**24)),
    ("blocks", "int4", weights(1e-12, r0=1)),
]
FINE = [
    ("int4", weights(0, r0=400_000)),
    ("nvfp4", weights(0, r0=2**24)),
    ("nvfp4", weights(1, r0=2**15)),
    ("mxfp4", weights(0, r0=1e38, r1=1e-30)),
]


def program(array, scheme, kind):
    constant = f'%w = arith.constant dense<"0x{array.tobytes().hex()}"> : !w loc("wild")'
    Path("main.mlir").write_text(f"""!w = tensor<4x32xf32>
!q = !qnt.tensor<4x32xf32, #qnt.scheme<{scheme}>>
func.func @main({'%w: !w {qnt.weight = "wild"}' * (kind == "argument")}) -> tensor<1x4xf32> {{
  %x = arith.constant dense<1.0> : tensor<1x32xf32>
  {constant * (kind != "argument")}
  {"%q = qnt.quantize %w : (!w) -> !q" * (kind == "folded")}
  %y = qnt.matmul %x, {"%q" if kind == "folded" else "%w"} transpose_rhs
      : (tensor<1x32xf32>, {"!q" if kind == "folded" else "!w"}) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}}""")
    np.save("w.npy", array)
    return f"--qnt-quantize-weights=scheme={{{scheme}}} report=false"


def assert_names_tensor(problem, *command):
    assert_refused("quantizing 'wild' [4, 32]", *command)
    assert_refused(problem, *command)


for index, (problem, scheme, array) in enumerate(RUINED):
    flags = targets()[index % len(targets())]
    quantize = program(array, scheme, "constant")
    assert_names_tensor(problem, "quant-opt", "main.mlir", quantize)
    assert problem in run_tool("quant-opt", "main.mlir", f"{quantize} allow-loss").stderr

    program(array, scheme, "folded")
    assert_names_tensor(problem, "quant-run", "main.mlir", *flags)
    assert_refused(problem, "quant-opt", "main.mlir", "--qnt-to-linalg")
    assert_refused(problem, "quant-compile", "main.mlir", "--emit=llvm")
    assert problem in run_tool("quant-run", "main.mlir", *flags, "--allow-loss").stderr
    run_tool("quant-opt", "main.mlir", "--qnt-to-nvvm=allow-loss")

    run_tool("quant-opt", "main.mlir", program(array, scheme, "argument"), "-o", "later.mlir")
    assert_names_tensor(problem, "quant-run", "later.mlir", "--input=w.npy", *flags)
    run_tool("quant-run", "later.mlir", "--input=w.npy", *flags, "--allow-loss")

for scheme, array in FINE:
    assert not run_tool("quant-opt", "main.mlir", program(array, scheme, "constant")).stderr
    run_tool("quant-opt", "main.mlir", program(array, scheme, "argument"), "-o", "later.mlir")
    run_tool("quant-run", "later.mlir", "--input=w.npy", *targets()[-1])

# Half of the blocks may be lost.
half = weights(1, r0=2**24, r1=2**24)
warning = run_tool("quant-opt", "main.mlir", program(half, "nvfp4", "constant")).stderr
assert "warning: quantizing 'wild' [4, 32]: 4 of 8 nonzero blocks" in warning, warning
assert "level = block<[16]> and scale = f32 would do" in warning
