# REQUIRES: numpy, python-package
# RUN: %preload %python %s
"""A donated array is updated and returned, and a refused call leaves it whole."""

import ml_dtypes
import numpy as np
import qnt
from compare import assert_same_bits
from expect import raises


def compile_append(cache, attribute="qnt.donate = 0"):
    return qnt.compile(f"""
      func.func @main(%cache: {cache} {{{attribute}}}, %rows: tensor<2x?x32xf32>,
                      %starts: tensor<2xi32>) -> {cache} {{
        %new = qnt.update %cache, %rows at(%starts) axis = 1
            : ({cache}, tensor<2x?x32xf32>, tensor<2xi32>) -> {cache}
        return %new : {cache}
      }}""")


rng = np.random.default_rng(0)
old, rows = rng.standard_normal((2, 8, 32), "f4"), rng.standard_normal((2, 3, 32), "f4")
starts, new = np.int32([0, 5]), old.copy()
new[0, :3], new[1, 5:] = rows

for attribute in ("qnt.donate = 0", "tf.aliasing_output = 0 : i32"):
    append, cache = compile_append("tensor<2x8x32xf32>", attribute), old.copy()
    with raises("start"):
        append(cache, rows, np.int32([0, 6]))
    assert_same_bits([cache], [old])
    assert append(cache, rows, starts) is cache
    assert_same_bits([cache], [new])

frozen = old.copy()
frozen.flags.writeable = False
for copied in (frozen, np.asfortranarray(old), old.tolist(), old.astype(">f4")):
    with raises("is donated"):
        append(copied, rows, starts)
with raises("expected elements of f32"):
    append(np.float64(old), rows, starts)
with raises("overlap"):
    append(cache, cache, np.int32([0, 0]))

cache = qnt.quantize(old, "int8")
append = compile_append("!qnt.tensor<2x8x32xf32, #qnt.scheme<int8>>")
assert append(cache, rows, starts) is cache
assert_same_bits(cache.storage, qnt.quantize(new, "int8").storage)
assert_same_bits([cache.dequantize()], [qnt.quantize(new, "int8").dequantize()])

step = qnt.compile("""
  func.func @main(%x: tensor<4xf32>, %w: tensor<4xf32> {qnt.weight}, %gain: tensor<4xf32>,
                  %sum: tensor<4xf32> {qnt.donate = 1}) -> (tensor<4xf32>, tensor<4xf32>) {
    %y = arith.mulf %x, %w : tensor<4xf32>
    %z = arith.mulf %y, %gain : tensor<4xf32>
    %more = arith.addf %sum, %z : tensor<4xf32>
    return %y, %more : tensor<4xf32>, tensor<4xf32>
  }""").prepack(np.float32([1, 2, 3, 4]))
ones = np.ones(4, "f4")
for gain in (np.ones(4, "f4"), np.ones(8, "f4")[::2]):
    total = np.zeros(4, "f4")
    bound = step.bind(gain, total)
    assert bound(ones)[1] is total
    gain *= 10
    assert list(bound(ones)[0]) == [1, 2, 3, 4] and list(total) == [11, 22, 33, 44]
with raises("is donated"):
    step.bind(np.ones(8, "f4")[::2])(ones, ones)
with raises("expected shape"):
    step.bind(np.ones(5, "f4"))
with raises("expected 1 arguments", TypeError):
    bound()

# DLPack carries NumPy's `bf16` only as its bits.
add = qnt.compile("""
  func.func @main(%w: tensor<4xbf16> {qnt.weight}, %sum: tensor<4xbf16> {qnt.donate = 0})
      -> tensor<4xbf16> {
    %more = arith.addf %sum, %w : tensor<4xbf16>
    return %more : tensor<4xbf16>
  }""").prepack(np.ones(4, ml_dtypes.bfloat16))
total = np.ones(4, ml_dtypes.bfloat16)
assert add.bind(total)() is total and list(total) == [2] * 4
