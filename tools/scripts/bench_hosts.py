"""One int4 layer: written in qnt, raised from linalg, and finished by upstream's tools alone."""

from __future__ import annotations

import argparse
import functools
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

SIZE, BLOCK, THREADS = 4096, 32, 2
# That of docs/hosts.md.
LOWERING = """--one-shot-bufferize=bufferize-function-boundaries --buffer-deallocation-pipeline
--scf-forall-to-parallel --convert-scf-to-openmp --canonicalize --expand-strided-metadata
--lower-affine --convert-scf-to-cf --convert-vector-to-llvm --arith-expand --convert-to-llvm
--reconcile-unrealized-casts"""


def run(*command: object, text: str | None = None) -> str:
    environment = os.environ | {"OMP_NUM_THREADS": str(THREADS), "OMP_PROC_BIND": "true"}
    return subprocess.check_output(list(map(str, command)), input=text, text=True, env=environment)


def declare(rows: int) -> str:
    return f"""!x = tensor<{rows}x{SIZE}xf32>
!w = tensor<{SIZE}x{SIZE}xf32>
!bytes = tensor<{SIZE}x{SIZE}xi8>
!scales = tensor<{SIZE}x{SIZE // BLOCK}xf16>
!int4 = !qnt.tensor<{SIZE}x{SIZE}xf32, #qnt.scheme<int4>>
"""


WRITTEN = """func.func @layer(%x: !x, %w: !w {qnt.weight}) -> !x {
  %q = qnt.quantize %w : (!w) -> !int4
  %y = qnt.matmul %x, %q transpose_rhs : (!x, !int4) -> !x
  return %y : !x
}
"""
SPELLED = f"""#all = affine_map<(n, k) -> (n, k)>
#blocks = affine_map<(n, k) -> (n, k floordiv {BLOCK})>
#x = affine_map<(m, n, k) -> (m, k)>
#w = affine_map<(m, n, k) -> (n, k)>
#y = affine_map<(m, n, k) -> (m, n)>
func.func @layer(%x: !x, %bytes: !bytes {{qnt.weight}}, %scales: !scales {{qnt.weight}}) -> !x {{
  %mask = arith.constant 15 : i8
  %middle = arith.constant 8.0 : f32
  %empty = tensor.empty() : !w
  %w = linalg.generic
      {{indexing_maps = [#all, #blocks, #all], iterator_types = ["parallel", "parallel"]}}
      ins(%bytes, %scales : !bytes, !scales) outs(%empty : !w) {{
  ^bb0(%byte: i8, %half: f16, %out: f32):
    %code = arith.andi %byte, %mask : i8
    %float = arith.uitofp %code : i8 to f32
    %centered = arith.subf %float, %middle : f32
    %scale = arith.extf %half : f16 to f32
    %value = arith.mulf %centered, %scale : f32
    linalg.yield %value : f32
  }} -> !w
  %zeros = arith.constant dense<0.0> : !x
  %y = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %w : !x, !w) outs(%zeros : !x) -> !x
  return %y : !x
}}
"""


def write_host(rows: int, calls: int) -> str:
    """A program that prints the seconds of each call."""
    passes = f"--qnt-to-kernels=processors={THREADS}"
    kernels = run("quant-opt", passes, text=declare(rows) + WRITTEN)
    signature = next(line for line in kernels.splitlines() if "@layer_prepack(" in line)
    panels = signature.partition("-> (")[2].partition(") {")[0]
    x, w = f"tensor<{rows}x{SIZE}xf32>", f"tensor<{SIZE}x{SIZE}xf32>"
    main = f"""func.func private @rtclock() -> f64
func.func @main() {{
  %x = arith.constant dense<1.0> : {x}
  %one = arith.constant 1.0 : f32
  %w = tensor.splat %one : {w}
  %panels:2 = call @layer_prepack(%w) : ({w}) -> ({panels})
  affine.for %call = 0 to {calls} {{
    %start = func.call @rtclock() : () -> f64
    %y = func.call @layer_prepacked(%panels#0, %panels#1, %x) : ({panels}, {x}) -> {x}
    %end = func.call @rtclock() : () -> f64
    %seconds = arith.subf %end, %start : f64
    vector.print %seconds : f64
  }}
  return
}}}}"""
    # `tensor.splat` bufferizes to a `linalg` op, which the guide's program doesn't have.
    lowering = LOWERING.split()
    lowering.insert(2, "--convert-linalg-to-loops")
    return run("mlir-opt", *lowering, text=kernels.rstrip().removesuffix("}") + main)


def time_host(text: str) -> float:
    folder = run("llvm-config", "--libdir").strip()
    libraries = f"--shared-libs={folder}/libomp.so,{folder}/libmlir_c_runner_utils.so"
    seconds = run("mlir-runner", "-O2", "--entry-point-result=void", libraries, text=text)
    return 1e6 * statistics.median(map(float, seconds.split()))


def time_own(text: str, *inputs: np.ndarray) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "layer.mlir").write_text(text)
        flags = ["--entry=layer", f"--threads={THREADS}", f"--output={folder}/y.npy", "--bench"]
        for number, array in enumerate(inputs):
            np.save(f"{folder}/{number}.npy", array)
            flags.append(f"--input={folder}/{number}.npy")
        report = run("quant-run", f"{folder}/layer.mlir", *flags).splitlines()[-1]
    return float(json.loads(report)["median_us"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    random = np.random.default_rng(0)
    w = random.standard_normal((SIZE, SIZE), "f4")
    codes, scales = random.integers(0, 16, w.shape, "i1"), w[:, ::BLOCK].astype("f2")
    print(f"| M | µs | Raised | Upstream's tools |\n{'|---' * 4}|")
    for rows in (1, 8, 128):
        x = random.standard_normal((rows, SIZE), "f4")
        routes = [
            functools.partial(time_own, declare(rows) + WRITTEN, x, w),
            functools.partial(time_own, declare(rows) + SPELLED, x, codes, scales),
            functools.partial(time_host, write_host(rows, 2000 // rows + 30)),
        ]
        times = np.array([[route() for route in routes] for _ in range(options.rounds)])
        own, ratios = np.median(times[:, 0]), np.median(times[:, :1] / times[:, 1:], axis=0)
        print(f"| {rows} | {own:.0f} | {ratios[0]:.2f} | {ratios[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
