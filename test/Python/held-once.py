# REQUIRES: numpy, python-package
# RUN: %preload %python %s
"""A tensor that is multiplied holds one copy of its data, and no product is stale."""

import gc
import weakref

import ml_dtypes
import numpy as np
import qnt
from compare import assert_same_bits, assert_within_matmul_bound
from expect import raises
from numpy.testing import assert_array_equal

rng = np.random.default_rng(0)
w, x = rng.standard_normal((48, 64), "f4"), rng.standard_normal((3, 64), "f4")

q = qnt.quantize(w, "int4")
saved, dense = [part.copy() for part in q.storage], q.dequantize()
storage = [weakref.ref(part) for part in q.storage]
x @ q.T
gc.collect()
assert [part() for part in storage] == [None, None]
panels = q._held.parts
assert sum(part.nbytes for part in panels) == q.nbytes
x.astype(ml_dtypes.bfloat16) @ q.T
qnt.matmul(x, q.T, activations="int8")
assert_array_equal(q.dequantize(), dense)
assert q._held.parts is panels

# The other side's product needs other panels, which replace these.
assert_within_matmul_bound(w.T[:2] @ q, w.T[:2], dense)
assert_within_matmul_bound(x @ q.T, x, dense.T)
assert_same_bits(q.storage, saved)

# A change through the tensor counts. One through an array that it has let go of is refused.
before = x @ q.T
q.scales[...] *= 2
scales = q.scales
assert_array_equal(x @ q.T, 2 * before)
with raises("read-only", ValueError):
    scales *= 2

# Blocks of 8 have no panels, so each product reads the storage itself.
q = qnt.quantize(w, "#qnt.scheme<value = q8s, level = block<[8]>, scale = f32, store = native>")
scales, before = q.scales, x @ q.T
scales *= 2
assert_array_equal(x @ q.T, 2 * before)

# Panels would spread a NaN from one code to a scale.
q = qnt.quantize(w, "fp8")
q.codes[0, 5] = 0x7F
saved = [part.copy() for part in q.storage]
assert np.isnan(x @ q.T).nonzero()[1].tolist() == [0, 0, 0]
assert_same_bits(q.storage, saved)
