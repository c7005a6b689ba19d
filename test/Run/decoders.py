# REQUIRES: numpy
# RUN: %python %s %targets
"""The benchmark's decoders, at a small size: their results, and the kernels that they take."""

import collections
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from cases import run_cases
from commands import run_tool
from compare import assert_same_bits
from tiny_decoders import MODEL, draw_step


def case_results(flags):
    for is_bitnet, cache, start, count in [
        (False, "f16", 0, 40),
        (False, "f16", 299, 1),
        (False, "int8", 260, 3),
        (True, "f16", 7, 1),
    ]:
        program = draw_step(replace(MODEL, is_bitnet=is_bitnet), cache, start, count)
        actual, exact = program.run(*flags), program.reference()
        # A sum in another order may round an activation the other way.
        for got, wanted in zip(map(np.float64, actual), map(np.float64, exact), strict=True):
            assert np.linalg.norm(got - wanted) <= 0.03 * np.linalg.norm(wanted)
        old_rows = [
            [np.delete(cache, range(start, start + count), 2) for cache in caches[1:]]
            for caches in (actual, exact)
        ]
        assert_same_bits(*old_rows)


def count_kernels(layers, flags):
    program = draw_step(replace(MODEL, layers=layers), "f16", 5, 1)
    with tempfile.TemporaryDirectory() as folder:
        table = run_tool(*program.command(Path(folder)), *flags, "--profile").stdout
    assert "main.mlir:" in table, table
    counts = collections.Counter()
    for _, _, runs, _, _, kernel, *_ in map(str.split, table.splitlines()[1:-1]):
        counts[kernel.split("_dot")[0]] += int(runs)
    return counts


def case_kernels_of_a_layer(flags):
    if flags[0] == "--cpu=native":
        counts = count_kernels(3, flags) - count_kernels(2, flags)
        del counts["check_indices"]
        assert counts == {"matmul": 4, "insert": 2, "attention": 1}, counts


run_cases(globals())
