# REQUIRES: numpy
# RUN: %python %s --target=reference --target=portable %targets
"""`tensor.reshape` takes its shape from extents and arguments, and checks it."""

import numpy as np
from cases import run_cases
from numpy.testing import assert_array_equal
from programs import Text

X = np.arange(24, dtype="f4")


def case_batch_and_length(flags):
    text = """func.func @main(%rows: tensor<?x4xf32>, %like: tensor<?x?xi8>, %width: index)
        -> tensor<?x?x4xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %batch = tensor.dim %like, %c0 : tensor<?x?xi8>
      %length = tensor.dim %like, %c1 : tensor<?x?xi8>
      %outer = tensor.from_elements %batch, %length : tensor<2xindex>
      %inner = tensor.from_elements %width : tensor<1xindex>
      %shape = tensor.concat dim(0) %outer, %inner
          : (tensor<2xindex>, tensor<1xindex>) -> tensor<3xindex>
      %y = tensor.reshape %rows(%shape) : (tensor<?x4xf32>, tensor<3xindex>) -> tensor<?x?x4xf32>
      %z = arith.negf %y : tensor<?x?x4xf32>
      return %z : tensor<?x?x4xf32> }"""

    def call(batch, length, width=4):
        return Text(text, [X.reshape(6, 4), np.zeros((batch, length), "i1"), np.int64(width)], 1)

    assert_array_equal(call(2, 3).run(*flags)[0], -X.reshape(2, 3, 4))
    assert "elements" in call(2, 4).error(*flags)
    assert "must be 4, as in its type" in call(2, 3, 5).error(*flags)


def case_one_axis(flags):
    """Upstream folds this reshape away, whatever its size."""
    text = """func.func @main(%x: tensor<?xf32>, %size: index) -> tensor<?xf32> {
      %shape = tensor.from_elements %size : tensor<1xindex>
      %y = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<1xindex>) -> tensor<?xf32>
      return %y : tensor<?xf32> }"""
    assert_array_equal(Text(text, [X, np.int64(24)], 1).run(*flags)[0], X)
    assert "elements" in Text(text, [X, np.int64(25)], 1).error(*flags)
    assert "size" in Text(text, [X, np.int64(-1)], 1).error(*flags)


def case_shape_is_data(flags):
    text = """func.func @main(%x: tensor<24xf32>, %shape: tensor<2xi32>) -> tensor<3x8xf32> {
      %y = tensor.reshape %x(%shape) : (tensor<24xf32>, tensor<2xi32>) -> tensor<3x8xf32>
      return %y : tensor<3x8xf32> }"""
    assert_array_equal(Text(text, [X, np.int32([3, 8])], 1).run(*flags)[0], X.reshape(3, 8))
    assert "as in its type" in Text(text, [X, np.int32([8, 3])], 1).error(*flags)


run_cases(globals())
