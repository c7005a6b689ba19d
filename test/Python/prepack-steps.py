# REQUIRES: numpy, python-package
# RUN: rm -rf %t && env QNT_CACHE_DIR=%t %preload %python %s
# RUN: env QNT_CACHE_DIR=%t %preload %python %s
"""Large weights are prepacked a few at a time, also by code from the cache."""

import numpy as np
import qnt
from numpy.testing import assert_allclose
from programs import Program
from schemes import INT8

RNG = np.random.default_rng(0)
program = Program()
x = program.argument(RNG.standard_normal((2, 1024), "f4"))
q, unused, o, k = (
    program.argument(RNG.standard_normal((1024, 1024), "f4") / 32, weight=True) for _ in range(4)
)
first, second = (program.matmul(x, program.quantize(w, INT8), (2, 1024)) for w in (q, k))
program.returns(program.matmul(first, program.quantize(o, INT8), (2, 1024)), second)

function = qnt.compile(str(program))
prepacked = function.prepack(*program.inputs[1:])
# Q and K are joined, and so take one step.
steps = qnt._functions.get_kernel(function._source, "").native.describe_steps()
assert np.array_equal(steps, [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]]), steps
expected = program.reference()
assert_allclose(prepacked(program.inputs[0]), expected, atol=1e-4)
assert_allclose(program.run(), expected, atol=1e-4)
