# REQUIRES: numpy, python-package
# RUN: env QNT_CACHE_DIR= %preload %python %s 2>&1 | count 0
"""The process ends cleanly while daemon threads are multiplying, allocating and compiling."""

import itertools
import threading

import numpy as np
import qnt

x = np.ones((64, 512), "f4")
q = qnt.quantize(x, "int8")
TEXT = "func.func @f() -> i32 {{ %c = arith.constant {} : i32 return %c : i32 }}"


def serve(work, has_worked):
    for turn in itertools.count():
        work(turn)
        has_worked.set()


for work in (lambda _: x @ q.T, lambda _: q.dequantize(), lambda n: qnt.compile(TEXT.format(n))):
    has_worked = threading.Event()
    threading.Thread(target=serve, args=(work, has_worked), daemon=True).start()
    assert has_worked.wait(100)
