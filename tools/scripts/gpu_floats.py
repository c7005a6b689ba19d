"""Matmuls of plain floats that are no weights, beside cuBLAS in the same type."""

from __future__ import annotations

import os
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from gpu_harness import Library, count_copies, print_heading, print_row, race
from gpu_matmul import Shape, list_times

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


def build(element: str, k_is_last: bool, rows: int, shape: Shape) -> Library:
    n, k = shape
    return Library(f"""
!x = tensor<{rows}x{k}x{element}>
!w = tensor<{f"{n}x{k}" if k_is_last else f"{k}x{n}"}x{element}>
!y = tensor<{rows}x{n}x{element}>
func.func @layer(%x: !x, %w: !w) -> !y {{
  %y = qnt.matmul %x, %w {"transpose_rhs" * k_is_last} : (!x, !w) -> !y
  return %y : !y
}}""")


def measure(
    library: Library, element: str, k_is_last: bool, rows: int, shape: Shape
) -> list[float]:
    """The microseconds of the library, and then of cuBLAS."""
    (n, k), dtype = shape, DTYPES[element]
    x = torch.randn(rows, k, dtype=dtype, device="cuda")
    w = torch.randn(shape if k_is_last else (k, n), dtype=dtype, device="cuda")
    copies = [w.clone() for _ in range(count_copies(w.nbytes) if rows < 512 else 2)]
    matrices = [copy.T if k_is_last else copy for copy in copies]
    y, step = x.new_empty(rows, n), max(rows // 37, 1)
    wanted = x[::step].double() @ matrices[0].double()
    tolerance = wanted.abs().max() * (1e-5 if element == "f32" else 1e-2)
    library.call("layer", x, w, y.fill_(torch.nan))
    if y.isnan().any() or (y[::step] - wanted).abs().max() > tolerance:
        raise SystemExit(f"error: {element} is wrong on {shape} at M={rows}")
    launches = [
        lambda copy: library.call("layer", x, copies[copy], y),
        lambda copy: torch.mm(x, matrices[copy], out=y),
    ]
    contenders = [(launch, len(copies)) for launch in launches]
    return race(contenders, rounds=7, launches=32 if rows < 512 else 2)


def compare_floats(shapes: Sequence[Shape], counts: Sequence[int]) -> None:
    print_heading("Plain floats, in microseconds", "Right side", "M", "qnt", "cuBLAS", "ratio")
    kinds = [(name, last, rows) for name in DTYPES for last in (True, False) for rows in counts]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        builds = {(kind, s): pool.submit(build, *kind, s) for kind in kinds for s in shapes}
    for kind in kinds:
        times = [measure(builds[kind, shape].result(), *kind, shape) for shape in shapes]
        ours, theirs = zip(*times, strict=True)
        ratio = statistics.geometric_mean(b / a for a, b in times)
        name = f"{kind[0]} {'[N, K]' if kind[1] else '[K, N]'}"
        print_row(name, kind[2], list_times(ours), list_times(theirs), ratio)
