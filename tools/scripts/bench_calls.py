"""Times cached calls from Python, on tensors so small that the call is nearly all of it."""

from __future__ import annotations

import argparse
import importlib.util
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import qnt

LAYER = """
!w = !qnt.tensor<16x64xf32, #qnt.scheme<{scheme}>>
func.func @layer(%x: tensor<?x64xf32>, %w: !w {{qnt.weight}}) -> tensor<?x16xf32> {{
  %y = qnt.matmul %x, %w transpose_rhs : (tensor<?x64xf32>, !w) -> tensor<?x16xf32>
  return %y : tensor<?x16xf32>
}}"""
SUM = """
func.func @sum(%x: tensor<?x64xf32>, %y: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %z = arith.addf %x, %y : tensor<?x64xf32>
  return %z : tensor<?x64xf32>
}"""

Calls = dict[str, Callable[[], Any]]


def list_calls(convert: Callable[[Any], Any], scheme: str) -> Calls:
    rng = np.random.default_rng(0)
    x, w = (convert(rng.standard_normal((rows, 64), "f4")) for rows in (1, 16))
    row, q = qnt.quantize(x, scheme), qnt.quantize(w, scheme)
    add, layer = qnt.compile(SUM), qnt.compile(LAYER.format(scheme=scheme))
    prepacked = layer.prepack(q)
    return {
        "the library's own x @ w.T": lambda: x @ w.T,
        "qnt.quantize": lambda: qnt.quantize(x, scheme),
        "q.dequantize()": lambda: row.dequantize(),
        "x @ q.T": lambda: x @ q.T,
        "compiled sum": lambda: add(x, x),
        "compiled layer, prepacked": lambda: prepacked(x),
        "compiled layer, repacking": lambda: layer(x, q),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schemes", nargs="+", default=["int4", "nvfp4"])
    parser.add_argument("--device", default="cpu", help="of PyTorch's tensors")
    options = parser.parse_args()
    kinds: dict[str, Callable[[Any], Any]] = {"NumPy": np.asarray}
    if importlib.util.find_spec("torch"):
        import torch

        kinds["PyTorch"] = lambda array: torch.from_numpy(array).to(options.device)
    columns = {
        f"{kind}, {scheme}": list_calls(convert, scheme)
        for kind, convert in kinds.items()
        for scheme in options.schemes
    }
    # The calls take turns, so that a busy moment doesn't fall on one alone.
    rounds, count = 21, 500
    times: dict[str, dict[str, list[float]]] = {}
    for _ in range(rounds):
        for column, calls in columns.items():
            for name, call in calls.items():
                call()
                seconds = timeit.timeit(call, number=count)
                qnt.synchronize()
                times.setdefault(name, {}).setdefault(column, []).append(seconds / count * 1e6)
    print(f"| Median µs | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, cells in times.items():
        print(f"| {name} | {' | '.join(f'{statistics.median(t):.1f}' for t in cells.values())} |")


if __name__ == "__main__":
    main()
