# REQUIRES: numpy
# RUN: %python %s
"""The JIT names its kernels for `perf`."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from programs import Program

program = Program()
x = program.argument(np.ones((300, 300), "f4"))
program.returns(program.matmul(x, x, (300, 300)))
with tempfile.TemporaryDirectory() as folder:
    command = [*program.command(Path(folder)), f"--output={folder}/y.npy"]
    with subprocess.Popen(command, env=os.environ | {"QNT_PERF_MAP": "1"}) as process:
        assert process.wait() == 0
path = Path(f"/tmp/perf-{process.pid}.map")
text = path.read_text()
path.unlink()
assert any(
    name.startswith("qnt.kernel.matmul") and int(size, 16) > 0
    for _, size, name in map(str.split, text.splitlines())
), text
