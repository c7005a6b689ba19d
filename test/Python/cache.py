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

# Over its limit, the cache drops the code that has gone unread the longest, and nothing else.
for age, name in enumerate(["a" * 64, "b" * 64, "notes.txt"], 1):
    Path("cache", name).write_bytes(bytes(1 << 20))
    os.utime(Path("cache", name), (1e9 - age, 1e9 - age))
min(cached).unlink()
limited = os.environ | {"QNT_CACHE_BYTES": str(3 << 19)}
subprocess.run([sys.executable, "-c", script], env=limited, check=True)
assert set(Path("cache").iterdir()) == {*cached, Path("cache", "a" * 64), Path("cache/notes.txt")}

# A full disk costs only time, and leaves no file behind.
full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); " + script
subprocess.run([sys.executable, "-c", full], env=os.environ | {"QNT_CACHE_DIR": "full"}, check=True)
assert not os.listdir("full")
