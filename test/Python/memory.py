# REQUIRES: numpy, python-package
# UNSUPPORTED: asan
# RUN: env QNT_CACHE_DIR= %python %s
"""Calls, and compiling and freeing, don't grow memory. QNT_SLOW=1 compiles 1,000 times."""

import itertools
import os
from pathlib import Path

import numpy as np
import qnt

TEXT = """func.func @f(%x: tensor<40xf32>) -> tensor<40xf16> {
  %y = qnt.cast %x : (tensor<40xf32>) -> tensor<40xf16>
  return %y : tensor<40xf16>
}"""


def find_growth(work, count):
    """In bytes each time, once allocators have settled."""
    sizes = []
    for times in (count // 4, count):
        for _ in range(times):
            work()
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]))
    return (sizes[1] - sizes[0]) * os.sysconf("SC_PAGESIZE") / count


x, weights = np.ones((2, 64), "f4"), qnt.quantize(np.ones((48, 64), "f4"), "int4")
assert (growth := find_growth(lambda: x @ weights.T, 100_000)) < 8, growth
cycles = 1000 if "QNT_SLOW" in os.environ else 100
texts = (TEXT.replace("@f", f"@f{number}") for number in itertools.count())
growth = find_growth(lambda: qnt.compile(next(texts)), cycles)
assert growth * cycles < 2 << 20, growth
