# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %root
"""The README shows the example file, and its commands work."""

import shlex
import sys
from pathlib import Path

import numpy as np
from commands import run_tool

root = Path(sys.argv[1])
readme = (root / "README.md").read_text()
assert (root / "docs/examples/bitnet.mlir").read_text() in readme

Path("docs").symlink_to(root / "docs")
np.save("x.npy", np.ones((1, 2560), np.float32))
np.save("w.npy", np.ones((6912, 2560), np.float32))
for line in readme.splitlines():
    if line.startswith("quant-"):
        run_tool(*shlex.split(line))
np.testing.assert_allclose(np.load("y.npy"), 2560, rtol=1e-6)
assert Path("layer.so").exists() and Path("layer.h").exists()
