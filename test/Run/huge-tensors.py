# REQUIRES: numpy, slow
# RUN: %preload %python %s
"""Elements past the 2^31st and the 2^32nd are where they should be. Needs 12 GiB."""

import numpy as np
from layouts import Move
from native import Native
from numpy.testing import assert_array_equal
from programs import Program
from schemes import DTYPES, INT8, Scheme

ROWS, DEPTH = (1 << 19) + 5, 1 << 13
MARKED = [0, 1 << 17, (1 << 18) + 1, ROWS - 1]
# Pages that are only read take no memory.
weights = np.zeros((ROWS, DEPTH), np.float16)
weights[MARKED] = np.random.default_rng(0).integers(-1, 2, (4, DEPTH)) * 127
x = np.ones((1, DEPTH), np.float32)
sums = np.zeros((1, ROWS), np.float32)
sums[0, MARKED] = weights[MARKED].sum(1, np.float32)

for scheme, dynamic in ((INT8, ()), (Scheme("q2s", (256,)), (0, 1))):
    program = Program()
    codes = program.quantize(program.argument(weights, dynamic, weight=True), scheme)
    take = Move("select", "axis = 0", None, indices=np.int32(MARKED))
    rows = program.move(take, [codes], (4, DEPTH), scheme)
    program.returns(program.dequantize(rows, "f16"))
    program.returns(program.matmul(program.argument(x), codes, (1, ROWS)))
    outputs = [np.zeros(v.shape, DTYPES[v.element]) for v in program.results]
    Native(program).run(program.inputs, outputs)
    assert_array_equal(outputs[0], weights[MARKED])
    assert_array_equal(outputs[1], sums)
