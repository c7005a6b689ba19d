# REQUIRES: numpy, python-package
# RUN: rm -rf %t && mkdir %t && cd %t && %preload %python %s
"""The Python package, on NumPy's arrays."""

import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import qnt
from compare import assert_same_bits, assert_within_matmul_bound
from expect import raises
from numpy.testing import assert_array_equal
from programs import Program
from schemes import NVFP4

RNG = np.random.default_rng(0)
W, X = RNG.standard_normal((40, 70), "f4"), RNG.standard_normal((3, 70), "f4")


scheme = NVFP4
program = Program()
made = program.quantize(program.argument(W), scheme, "calibration = search")
q = qnt.quantize(W, "nvfp4")
assert qnt.quantize(W, "NVFP4").scheme == q.scheme
assert_same_bits(
    [*q.storage, q.dequantize()], program.returns(made, program.dequantize(made)).reference()
)
assert repr(q) == "QuantizedTensor(shape=(40, 70), scheme='nvfp4')"
assert_same_bits(pickle.loads(pickle.dumps(q)).storage, q.storage)

dense = q.dequantize()
assert_within_matmul_bound(X @ q.T, X, dense.T)
assert_within_matmul_bound(W.T @ q, W.T, dense)
assert_array_equal(X[1] @ q.T, (X[None, 1:2] @ q.T)[0, 0])
assert (X[:0] @ q.T).shape == (0, 40)
rounded = qnt.quantize(X, "int8").dequantize()
assert_within_matmul_bound(qnt.matmul(X, q.T, activations="int8"), rounded, dense.T)
assert (X.astype(ml_dtypes.bfloat16) @ q.T).dtype == q.dequantize(ml_dtypes.bfloat16).dtype

# Arrays that aren't plain are read for their values.
assert list(qnt.quantize(np.arange(8, dtype="f4")[::2], "q8s", scales=1).codes) == [0, 2, 4, 6]
unaligned = np.frombuffer(b"\0" + W.tobytes(), "f4", offset=1).reshape(W.shape)
for array in (np.asfortranarray(W), W.astype(">f4"), W.astype("f8"), W.tolist(), unaligned):
    assert_same_bits(qnt.quantize(array, "nvfp4").storage, q.storage)

for name in ("m.safetensors", "m.mlirbc"):
    tensors = {"q": q, "x": X.T, "mask": X > 0, "ids": np.uint8([255])}
    qnt.save(name, tensors, {"note": "kept"})
    loaded = qnt.load(name)
    assert_same_bits(loaded.pop("q").storage, tensors.pop("q").storage)
    for key, array in tensors.items():
        assert_array_equal(loaded[key], array, strict=True)
    assert qnt.load_metadata(name)["note"] == "kept"

TEXT = """
!q = !qnt.tensor<40x70xf32, #qnt.scheme<nvfp4>>
!r = !qnt.tensor<?x40xf32, #qnt.scheme<int8>>
func.func @layer(%x: tensor<?x70xf32>, %w: !q {qnt.weight}, %n: i32)
    -> (tensor<?x40xf32>, !r, i32) {
  %y = qnt.matmul %x, %w transpose_rhs : (tensor<?x70xf32>, !q) -> tensor<?x40xf32>
  %r = qnt.quantize %y : (tensor<?x40xf32>) -> !r
  %m = arith.addi %n, %n : i32
  return %y, %r, %m : tensor<?x40xf32>, !r, i32
}"""
layer = qnt.compile(TEXT)
y, r, m = layer(X, q, 21)
assert_same_bits([y, *r.storage], [X @ q.T, *qnt.quantize(y, "int8").storage])
assert m == 42
prepacked = layer.prepack(q)
with ThreadPoolExecutor(4) as pool:
    for result in pool.map(lambda _: prepacked(X, 0)[0], range(200)):
        assert_array_equal(result, y)

masks = qnt.compile("""
func.func @f(%x: tensor<3xf32>, %keep: tensor<3xi1>, %flag: i1) -> (tensor<3xi1>, i1) {
  %zero = arith.constant dense<0.0> : tensor<3xf32>
  %positive = arith.cmpf ogt, %x, %zero : tensor<3xf32>
  %both = arith.andi %positive, %keep : tensor<3xi1>
  return %both, %flag : tensor<3xi1>, i1
}""")
for keep in (np.array([True, False, True]), np.int8([1, 0, 2])):
    mask, flag = masks(np.float32([-1, 2, 3]), keep, True)
    assert mask.dtype == bool and mask.tobytes() == bytes([0, 0, 1]) and flag is np.True_

with raises("argument 0: expected shape [?, 70], but got [70, 3]"):
    layer(X.T, q, 0)
with raises("expected elements of f32, but got f64"):
    layer(X.astype("f8"), q, 0)
with raises("expected a QuantizedTensor of"):
    layer(X, W, 0)
with raises("expected integers of i32"):
    layer(X, q, 0.5)
with raises("expected 3 arguments", TypeError):
    layer(X)
with raises("expected a last axis of 70"):
    W.T @ q.T
with raises("<mlir>:6:8: error:"):
    qnt.compile(TEXT.replace(" transpose_rhs", ""))
# This crashes MLIR's parser.
with raises("error:"):
    qnt.compile("""
func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {
  %0 = linalg.transpose ins(%a : tensor<2xf32>) outs(%a : tensor<2xf32>) permutation = [x]
  return %0 : tensor<2xf32>
}""")
assert_array_equal(qnt.compile("\ufeff" + TEXT)(X, q, 1)[0], layer(X, q, 1)[0])
with raises("can't use the scheme 'int11'"):
    qnt.quantize(W, "int11")
with raises("expected scales of f8E4M3FN and shape (40, 5)"):
    qnt.QuantizedTensor([q.codes, q.codes, q.global_scale], q.shape, "nvfp4")
with raises("can't read 'none.gguf'"):
    qnt.load("none.gguf")

# Another thread runs while a call does.
large = qnt.quantize(np.ones((2048, 2048), "f4"), "int8")
rows = np.ones((512, 2048), "f4")
rows @ large.T
sys.setswitchinterval(100)
started, events = threading.Event(), []
other = threading.Thread(target=lambda: (started.wait(), events.append("other")))
other.start()
started.set()
for _ in range(5):
    rows @ large.T
events.append("main")
other.join()
assert events == ["other", "main"]

if os.fork() == 0:
    os._exit(int(not np.array_equal(X @ q.T, y)))
assert os.wait()[1] == 0
assert "torch" not in sys.modules
