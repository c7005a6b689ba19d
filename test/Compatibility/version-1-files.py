# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %S/Inputs/v1
"""What version 1 stored opens, and gives the results that it gave. Never change its files."""

import sys
from pathlib import Path

import numpy as np
from checkpoints import dequantize, load
from commands import run_tool
from compare import assert_same_bits

frozen = Path(sys.argv[1])
results = list(np.load(frozen / "results.npz").values())
outputs = [f"--output={index}.npy" for index in range(len(results))]
for name, target in [("mlir", "reference"), ("mlirbc", "reference"), ("mlirbc", "cpu")]:
    source = frozen / f"program.{name}"
    run_tool("quant-run", source, f"--input={frozen}/input.npy", f"--target={target}", *outputs)
    assert_same_bits([np.load(f"{index}.npy") for index in range(len(results))], results, name)

expected = load(frozen / "dequantized.safetensors")[0]
for name in ("safetensors", "mlir", "mlirbc"):
    actual = dequantize(frozen / f"checkpoint.{name}")
    assert actual.keys() == expected.keys(), name
    assert_same_bits([actual[key] for key in expected], expected.values(), name)
