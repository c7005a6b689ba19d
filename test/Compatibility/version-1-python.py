# REQUIRES: numpy, python-package
# RUN: rm -rf %t && mkdir %t && cd %t && %preload %python %s %S/Inputs/v1
"""A program against version 1 of the Python API. Never change it."""

import sys

import numpy as np
import qnt
from numpy.testing import assert_array_equal

qnt.set_threads(2)
w, x = np.float32([[127, 1], [2.2, 127]]), np.float32([[1, 10]])
q = qnt.quantize(w, "int8", calibration="min_max", rounding="nearest_even", scale_rounding="up")
assert (q.shape, q.bits, q.zeros, q.global_scale) == ((2, 2), 24, None, None)
assert q.scheme == "#qnt.scheme<value = q8s, level = block<[*]>, scale = f32, store = native>"
assert_array_equal(q.codes, [[127, 1], [2, 127]])
assert_array_equal(q.scales, [[1], [1]])
assert_array_equal(q.dequantize(np.float16), q.codes)
assert_array_equal(x @ q.T, [[137, 1272]])
assert_array_equal(x @ qnt.QuantizedTensor(q.storage, q.shape, q.scheme), [[147, 1271]])
assert_array_equal(qnt.matmul(np.float32([[127, 0]]), q.T, activations="int8"), [[16129, 254]])
assert_array_equal(qnt.quantize(x, "q4s", scales=2).dequantize(), [[0, 10]])

layer = qnt.compile(
    """!q = !qnt.tensor<2x2xf32, #qnt.scheme<int8>>
    func.func @layer(%x: tensor<?x2xf32>, %w: !q {qnt.weight}) -> tensor<?x2xf32> {
      %y = qnt.matmul %x, %w transpose_rhs : (tensor<?x2xf32>, !q) -> tensor<?x2xf32>
      return %y : tensor<?x2xf32>
    }""",
    "layer",
)
assert isinstance(layer, qnt.Function)
assert_array_equal(layer(x, q), [[137, 1272]])
assert_array_equal(layer.prepack(q)(x), [[137, 1272]])
qnt.synchronize()

frozen = f"{sys.argv[1]}/checkpoint.safetensors"
qnt.save("copy.safetensors", qnt.load(frozen), qnt.load_metadata(frozen))
assert qnt.load_metadata("copy.safetensors")["note"] == "kept"
expected = qnt.load(f"{sys.argv[1]}/dequantized.safetensors")
assert_array_equal(qnt.load("copy.safetensors")["q4f"].dequantize(), expected["q4f"])

try:
    qnt.quantize(w, "int3")
except qnt.Error:
    sys.exit(0)
sys.exit("an unknown scheme was accepted")
