# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""A long conversion takes little memory, can be interrupted, and shows its progress."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from checkpoints import save
from commands import run_tool, snapshot

# Memory holds a tensor at a time.
save("large.safetensors", {f"w{index}": np.ones((1024, 1024), "f4") for index in range(100)})
for output in ("large.gguf", "large.mlirbc"):
    # A child starts with its parent's peak, so that must be small.
    script = "import os, sys; child = os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]);"
    script += "print(os.wait4(child, 0)[2].ru_maxrss)"
    command = ["quant-translate", "large.safetensors", "-o", output]
    assert int(run_tool(sys.executable, "-c", script, *command).stdout) < 300_000
    os.remove(output)
os.remove("large.safetensors")

# Each rank of tensor needs a kernel, so this takes a while.
save(
    "slow.safetensors",
    {f"w{rank}": np.ones((2,) * (rank - 1) + (8,), "f4") for rank in range(2, 14)},
)
Path("q.safetensors").write_text("earlier")
before = snapshot()
# A shell starts background jobs with interrupts ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
process = subprocess.Popen(
    ["quant-translate", "slow.safetensors", "--quantize=nf4", "-o", "q.safetensors"]
)
while not any(Path().glob("*.tmp")):
    assert process.poll() is None
    time.sleep(0.001)
time.sleep(0.02)
process.send_signal(signal.SIGINT)
assert process.wait() != 0 and snapshot() == before

screen, terminal = pty.openpty()
subprocess.run(["quant-translate", "slow.safetensors", "-o", "x.mlir"], stderr=terminal, check=True)
assert b"####] 12/12" in os.read(screen, 4000)
