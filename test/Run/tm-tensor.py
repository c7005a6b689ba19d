# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""torch-mlir's scan, sort, top-k and scatter, against NumPy."""

import numpy as np
from cases import run_cases
from numpy.testing import assert_array_equal
from programs import Text

RNG = np.random.default_rng(0)
LENGTHS = (1, 8, 77)


def draw(*shape, dtype="f4"):
    return RNG.integers(-9, 9, shape).astype(dtype)


def case_scan(flags):
    for inclusive, element, dtype in (("true", "f16", "f2"), ("false", "f32", "f4")):
        line, total = f"tensor<?x3x{element}>", f"tensor<3x{element}>"
        text = f"""
    func.func @main(%x: {line}, %start: {total}) -> ({line}, {total}) {{
      %y:2 = tm_tensor.scan dimension(0) inclusive({inclusive}) ins(%x : {line})
          outs(%x, %start : {line}, {total}) {{
      ^bb0(%a: {element}, %b: {element}):
        %c = arith.addf %a, %b : {element}
        tm_tensor.yield %c : {element}
      }} -> {line}, {total}
      return %y#0, %y#1 : {line}, {total}
    }}"""
        for length in LENGTHS:
            # Partial sums in f16 would round.
            x, start = draw(length, 3, dtype=dtype) * 111, draw(3, dtype=dtype)
            terms = x if inclusive == "true" else np.vstack([start, x[:-1]])
            sums = terms.cumsum(0, dtype="f4").astype(dtype)
            actual = Text(text, [x, start], 2).run(*flags)
            assert_array_equal(np.vstack(actual), np.vstack([sums, sums[-1]]))


def case_sort(flags):
    types = "tensor<2x?xf32>, tensor<2x?xi64>"
    for test in ("ole", "ogt"):
        text = f"""
    func.func @main(%x: tensor<2x?xf32>, %i: tensor<2x?xi64>) -> ({types}) {{
      %y:2 = tm_tensor.sort dimension(1) outs(%x, %i : {types}) {{
      ^bb0(%a: f32, %b: f32, %c: i64, %d: i64):
        %first = arith.cmpf {test}, %a, %b : f32
        tm_tensor.yield %first : i1
      }} -> {types}
      return %y#0, %y#1 : {types}
    }}"""
        for length in LENGTHS:
            x = draw(2, length)
            x[x == 3] = np.nan
            keys = np.nan_to_num(x, nan=99)
            order = np.argsort(keys if test == "ole" else -keys, kind="stable")
            values, places = Text(text, [x, np.tile(np.arange(length), (2, 1))], 2).run(*flags)
            assert_array_equal(places, order)
            assert_array_equal(values, np.take_along_axis(x, order, 1))


def case_top_k(flags):
    types = "tensor<3x2xf32>, tensor<3x2xi32>"
    text = f"""
    func.func @main(%x: tensor<?x2xf32>, %v: tensor<3x2xf32>, %i: tensor<3x2xi32>) -> ({types}) {{
      %y:2 = tm_tensor.topk dimension(0) ins(%x : tensor<?x2xf32>) outs(%v, %i : {types}) {{
      ^bb0(%a: f32, %b: f32):
        %first = arith.cmpf ogt, %a, %b : f32
        tm_tensor.yield %first : i1
      }} -> {types}
      return %y#0, %y#1 : {types}
    }}"""
    x, worst = draw(40, 2), [np.full((3, 2), -np.inf, "f4"), np.zeros((3, 2), "i4")]
    order = np.argsort(-x, 0, kind="stable")[:3]
    values, places = Text(text, [x, *worst], 2).run(*flags)
    assert_array_equal(places, order)
    assert_array_equal(values, np.take_along_axis(x, order, 0))


def case_scatter(flags):
    for unique, result, columns in [
        ("true", "%new", [4, 0, 2]),
        ("false", "%new", [4, 0, 4]),
        ("false", "%sum", [1, 1, 1]),
    ]:
        text = f"""
    func.func @main(%u: tensor<?x2x1xf32>, %i: tensor<?x1xi32>, %x: tensor<2x5xf32>)
        -> tensor<2x5xf32> {{
      %y = tm_tensor.scatter {{dimension_map = array<i64: 1>}} unique_indices({unique})
          ins(%u, %i : tensor<?x2x1xf32>, tensor<?x1xi32>) outs(%x : tensor<2x5xf32>) {{
      ^bb0(%new: f32, %old: f32):
        %sum = arith.addf %old, %new : f32
        tm_tensor.yield {result} : f32
      }} -> tensor<2x5xf32>
      return %y : tensor<2x5xf32>
    }}"""
        updates, x = draw(3, 2, 1), draw(2, 5)
        (actual,) = Text(text, [updates, np.int32(columns)[:, None], x], 1).run(*flags)
        for column, update in zip(columns, updates[..., 0], strict=True):
            x[:, column] = update + x[:, column] * (result == "%sum")
        assert_array_equal(actual, x)


run_cases(globals())
