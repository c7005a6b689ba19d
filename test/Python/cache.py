# REQUIRES: numpy, python-package
# RUN: rm -rf %t && mkdir %t && cd %t && env QNT_CACHE_DIR=%t/cache %preload %python %s
"""Processes share the cache of compiled code, and mend a damaged file."""

import os
import subprocess
import sys
from pathlib import Path

script = (
    "import qnt; assert qnt.quantize([1, -2], 'q4s', scales=1).dequantize().tolist() == [1, -2]"
)


def race():
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    return {path: path.stat().st_mtime_ns for path in Path("cache").iterdir()}


cached = race()
assert len(cached) == 2 and race() == cached
for path in cached:
    path.write_bytes(path.read_bytes()[:-9])
assert race() != cached

# The files are code, so a folder that others may write isn't used.
assert Path("cache").stat().st_mode & 0o077 == 0
os.mkdir("open")
os.chmod("open", 0o770)
subprocess.run(
    [sys.executable, "-c", script], env=os.environ | {"QNT_CACHE_DIR": "open"}, check=True
)
assert not os.listdir("open")
