# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %cxx -shared -fPIC -I%root/include -I%root/lib %S/Inputs/cores.cpp \
# RUN:   %root/lib/Runtime/Cores.cpp -o cores.so
# RUN: %python %s
"""The default number of threads, under made-up cgroups and beside a bound OpenMP."""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

UNLIMITED = 2**31 - 1


def quota(groups, files):
    root = Path(tempfile.mkdtemp(dir="."))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return ctypes.CDLL("./cores.so").quota(bytes(root))


assert quota("0::/", {}) == quota("0::/", {"cpu.max": "max 100000"}) == UNLIMITED
assert quota("0::/", {"cpu.max": "250000 100000"}) == 3
assert quota("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "800000 100000"}) == 1
assert quota("0::/a/b", {"other/cpu.max": "50000 100000", "a/b/cpu.max": "8000 1000"}) == 8
# In version 1, a container sees its own group at the top.
OLD = "5:cpuset:/x\n4:cpu,cpuacct:/docker/1\n0::/"
PERIOD = {"cpu/cpu.cfs_period_us": "100000"}
assert quota(OLD, PERIOD | {"cpu/cpu.cfs_quota_us": "400000"}) == 4
assert quota(OLD, PERIOD | {"cpu/cpu.cfs_quota_us": "-1"}) == UNLIMITED

# OpenMP binds the main thread before our code is loaded.
BOUND = """import ctypes, os
ctypes.CDLL("libgomp.so.1")
print(len(os.sched_getaffinity(0)), ctypes.CDLL("./cores.so").cores())"""
environment = os.environ | {"OMP_PROC_BIND": "true"}
for cores in os.sched_getaffinity(0), {min(os.sched_getaffinity(0))}:
    os.sched_setaffinity(0, cores)
    found = subprocess.check_output([sys.executable, "-c", BOUND], env=environment)
    assert found.split() == [b"1", b"%d" % len(cores)], found
