# REQUIRES: numpy, python-package
# RUN: %preload %python %s
"""Quantizing refuses to ruin a tensor, unless it is allowed to."""

import numpy as np
import qnt
from expect import raises, warns
from numpy.testing import assert_array_equal


def ones(*changes):
    w = np.ones((4, 32), "f4")
    for place, value in changes:
        w[place] = value
    return w


for w, scheme, cause in [
    (ones(((0, 0), 2**24)), "nvfp4", "7 of 8 nonzero blocks become all zeros"),
    (ones(((1, 2), np.nan)), "int8", "element 34 is NaN"),
    (ones(((1, 2), -np.inf)), "int4", "element 34 is infinite"),
    (ones((0, 1e7)), "int4", "saturate"),
]:
    for part in (cause, "allow_loss=True goes on"):
        with raises(part):
            qnt.quantize(w, scheme)
    with warns(cause):
        assert qnt.quantize(w, scheme, allow_loss=True).shape == w.shape

with warns("1 of 4 nonzero blocks"):
    qnt.quantize(
        ones((np.s_[1:], 1e9), (0, 1)),
        "#qnt.scheme<value = q8s, level = block_tensor<[32], f32>, scale = ue4m3, store = native>",
    )
with warns():
    qnt.quantize(ones((0, 0)), "nvfp4")
    # Scales that are given may clip, or round everything to zero.
    assert not qnt.quantize(ones(), "q4s", scales=100).dequantize().any()
    trits = np.float32([[0.5, 0, 0, -0.5]])
    assert_array_equal(qnt.quantize(trits, "bitnet").dequantize(), trits)
with raises("element 0 is NaN"):
    qnt.quantize(ones(((0, 0), np.nan)), "q4s", scales=100)

RUINED = """
!q = !qnt.tensor<2x32xf32, #qnt.scheme<int8>>
func.func @main() -> tensor<2x32xf32> {
  %w = arith.constant dense<0x7FC00000> : tensor<2x32xf32>
  %q = qnt.quantize %w : (tensor<2x32xf32>) -> !q
  %d = qnt.dequantize %q : (!q) -> tensor<2x32xf32>
  return %d : tensor<2x32xf32>
}"""
with raises("is NaN"):
    qnt.compile(RUINED)
with warns("is NaN"):
    assert qnt.compile(RUINED, allow_loss=True)().shape == (2, 32)
