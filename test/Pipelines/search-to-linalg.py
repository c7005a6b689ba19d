# REQUIRES: numpy
# RUN: %python %s
"""Upstream's tools run the `linalg` form of `search` and of super-blocks, to the same bits.

`--target=portable` leaves these two to our own kernels, since their generics hold loops.
"""

import numpy as np
from commands import run_tool
from programs import Program
from schemes import INT4, K_QUANTS, NVFP4

LOWERING = [
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops",
    "--convert-linalg-to-loops",
    "--convert-scf-to-cf",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]
# Counts the elements whose bits differ from the interpreter's.
MAIN = """
func.func @count() -> i32 {{
  %x = arith.constant dense<"0x{}"> : tensor<3x300xf32>
  %h = arith.constant dense<"0x{}"> : tensor<300xf32>
  %right = arith.constant dense<"0x{}"> : tensor<3x300xi32>
  %y = call @main(%x, %h) : (tensor<3x300xf32>, tensor<300xf32>) -> tensor<3x300xf32>
  %zero = arith.constant dense<0> : tensor<i32>
  %count = linalg.generic {{iterator_types = ["reduction", "reduction"], indexing_maps = [
      affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>]}}
      ins(%y, %right : tensor<3x300xf32>, tensor<3x300xi32>) outs(%zero : tensor<i32>) {{
  ^bb0(%a: f32, %b: i32, %sofar: i32):
    %bits = arith.bitcast %a : f32 to i32
    %differs = arith.cmpi ne, %bits, %b : i32
    %one = arith.extui %differs : i1 to i32
    %sum = arith.addi %sofar, %one : i32
    linalg.yield %sum : i32
  }} -> tensor<i32>
  %result = tensor.extract %count[] : tensor<i32>
  return %result : i32
}}"""

rng = np.random.default_rng(0)
x, h = rng.standard_normal((3, 300), "f4"), rng.random(300, "f4")
for scheme in INT4, NVFP4, K_QUANTS["q3_k"], K_QUANTS["q4_k"]:
    program = Program()
    source, given = program.argument(x), {"importance": program.argument(h)}
    q = program.quantize(source, scheme, "calibration = search", given)
    (expected,) = program.returns(program.dequantize(q)).reference()
    text = str(program) + MAIN.format(*(array.tobytes().hex() for array in (x, h, expected)))
    text = run_tool("quant-opt", "--qnt-to-linalg", input=text).stdout
    text = run_tool("mlir-opt", *LOWERING, input=text).stdout
    count = run_tool("mlir-runner", "-e", "count", "--entry-point-result=i32", input=text).stdout
    assert count == "0\n", (scheme, count)
