# REQUIRES: numpy
# RUN: %python %s --target=reference --target=portable %targets
"""Reductions of 16-bit floats accumulate in f32, however they are spelled."""

import numpy as np
from cases import run_cases
from numpy.testing import assert_allclose, assert_array_equal
from programs import Text
from schemes import FLOATS

# In 16 bits, a sum of ones stops growing at 2,048 in f16, and at 256 in bf16.
TEXT = """
#all = affine_map<(i) -> (i)>
#one = affine_map<(i) -> ()>
!x = tensor<4096x$E>
!s = tensor<$E>
func.func @main(%x: !x, %y: !x, %m: tensor<?x4096x$E>, %image: tensor<1x64x64x1x$E>,
                %start: tensor<?x$E>)
    -> (!s, !s, tensor<?x$E>, tensor<1x$E>, tensor<1x1x1x1x$E>, !s, !s, tensor<i32>, !s, !s,
        tensor<?x4096x$E>) {
  %zero = arith.constant dense<0.0> : !s
  %one = arith.constant dense<1.0> : !s
  %sum = linalg.reduce { arith.addf } ins(%x : !x) outs(%zero : !s) dimensions = [0]
  %dot = linalg.dot ins(%x, %y : !x, !x) outs(%zero : !s) -> !s
  %matvec = linalg.matvec ins(%m, %x : tensor<?x4096x$E>, !x) outs(%start : tensor<?x$E>)
      -> tensor<?x$E>
  %zeros = arith.constant dense<0.0> : tensor<1x$E>
  %conv = linalg.conv_1d ins(%x, %y : !x, !x) outs(%zeros : tensor<1x$E>) -> tensor<1x$E>
  %window = tensor.empty() : tensor<64x64x$E>
  %pixel = arith.constant dense<0.0> : tensor<1x1x1x1x$E>
  %pool = linalg.pooling_nhwc_sum ins(%image, %window : tensor<1x64x64x1x$E>, tensor<64x64x$E>)
      outs(%pixel : tensor<1x1x1x1x$E>) -> tensor<1x1x1x1x$E>
  %none = arith.constant dense<0> : tensor<i32>
  %many:3 = linalg.generic {indexing_maps = [#all, #one, #one, #one],
      iterator_types = ["reduction"]}
      ins(%y : !x) outs(%zero, %zero, %none : !s, !s, tensor<i32>) {
  ^bb0(%v: $E, %squares: $E, %most: $E, %count: i32):
    %a = math.fma %v, %v, %squares : $E
    %b = arith.maximumf %v, %most : $E
    %step = arith.constant 1 : i32
    %c = arith.addi %count, %step : i32
    linalg.yield %a, %b, %c : $E, $E, i32
  } -> (!s, !s, tensor<i32>)
  %product = linalg.reduce { arith.mulf } ins(%y : !x) outs(%one : !s) dimensions = [0]
  %extended = linalg.reduce ins(%x : !x) outs(%zero : !s) dimensions = [0] (%v: $E, %sofar: $E) {
    %a = arith.extf %v : $E to f32
    %b = arith.extf %sofar : $E to f32
    %c = arith.addf %a, %b : f32
    %d = arith.truncf %c : f32 to $E
    linalg.yield %d : $E
  }
  %soft = linalg.softmax dimension(1) ins(%m : tensor<?x4096x$E>) outs(%m : tensor<?x4096x$E>)
      -> tensor<?x4096x$E>
  return %sum, %dot, %matvec, %conv, %pool, %many#0, %many#1, %many#2, %product, %extended, %soft
      : !s, !s, tensor<?x$E>, tensor<1x$E>, tensor<1x1x1x1x$E>, !s, !s, tensor<i32>, !s, !s,
        tensor<?x4096x$E>
}"""


def case_every_spelling(flags):
    for element in ("f16", "bf16"):
        dtype = FLOATS[element]
        x, y = np.ones(4096), np.ones(4096)
        # The partial products of these leave the range of f16.
        y[:4] = 32, 32, 32, 32
        y[4:8] = 1 / 32
        m, start = np.stack([x * 0, x, np.arange(4096) % 7]), np.array([1.0, 64, -32])
        inputs = [a.astype(dtype) for a in (x, y, m, x.reshape(1, 64, 64, 1), start)]
        text = TEXT.replace("$E", element)
        *exact, soft = Text(text, inputs, 11).run(*flags)
        wanted = [4096, x @ y, m @ x + start, x @ y, 4096, y @ y, 32, 4096, 1, 4096]
        for actual, number in zip(exact, wanted, strict=True):
            actual = actual.view(dtype) if actual.itemsize == 2 else actual
            assert_array_equal(actual.astype("f8"), np.asarray(number, dtype).astype("f8"))
        powers = np.exp(m) / np.exp(m).sum(1, keepdims=True)
        assert_array_equal(soft.view(dtype)[:2].astype("f8"), 2.0**-12)
        assert_allclose(soft.view(dtype).astype("f8"), powers, rtol=2**-8, atol=2**-25)


def case_products_are_not_rounded(flags):
    """300² overflows f16, in a convolution as little as in a matmul."""
    text = """
    func.func @main(%x: tensor<2xf16>, %w: tensor<2xf16>) -> tensor<1xf16> {
      %zero = arith.constant dense<0.0> : tensor<1xf16>
      %y = linalg.conv_1d ins(%x, %w : tensor<2xf16>, tensor<2xf16>)
          outs(%zero : tensor<1xf16>) -> tensor<1xf16>
      return %y : tensor<1xf16>
    }"""
    assert Text(text, [np.float16([300, 300]), np.float16([300, -299])], 1).run(*flags)[0] == 300


run_cases(globals())
