# REQUIRES: numpy
# RUN: %python %s --target=reference --target=portable %targets
"""The upstream ops around ours, against NumPy."""

import re

import numpy as np
from cases import run_cases
from numpy.testing import assert_allclose, assert_array_equal
from programs import Text

RNG = np.random.default_rng(0)
X = RNG.standard_normal((5, 70), np.float32)
Q = "!qnt.tensor<?x70xf32, #qnt.scheme<int8>>"


def through_int8(x):
    scale = np.abs(x).max(axis=1, keepdims=True) / np.float32(127)
    return np.round(x / scale) * scale


def case_reductions(flags):
    program = Text(
        """
    #all = affine_map<(i, j) -> (i, j)>
    #row = affine_map<(i, j) -> (i, 0)>
    func.func @main(%x: tensor<5x70xf32>) -> (tensor<5xf32>, tensor<70xf32>, tensor<f32>,
                                              tensor<5x1xi64>, tensor<5x70xf32>) {
      %one5 = arith.constant dense<1.0> : tensor<5xf32>
      %rows = linalg.reduce { arith.addf } ins(%x : tensor<5x70xf32>)
          outs(%one5 : tensor<5xf32>) dimensions = [1]
      %one70 = arith.constant dense<1.0> : tensor<70xf32>
      %columns = linalg.reduce { arith.maximumf } ins(%x : tensor<5x70xf32>)
          outs(%one70 : tensor<70xf32>) dimensions = [0]
      %one = arith.constant dense<1.0> : tensor<f32>
      %total = linalg.reduce { arith.addf } ins(%x : tensor<5x70xf32>)
          outs(%one : tensor<f32>) dimensions = [0, 1]
      %low = arith.constant dense<-99.0> : tensor<5x1xf32>
      %none = arith.constant dense<0> : tensor<5x1xi64>
      %best:2 = linalg.generic {indexing_maps = [#all, #row, #row],
          iterator_types = ["parallel", "reduction"]}
          ins(%x : tensor<5x70xf32>) outs(%low, %none : tensor<5x1xf32>, tensor<5x1xi64>) {
      ^bb0(%v: f32, %most: f32, %at: i64):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i64
        %wins = arith.cmpf ogt, %v, %most : f32
        %a = arith.select %wins, %v, %most : f32
        %b = arith.select %wins, %here, %at : i64
        linalg.yield %a, %b : f32, i64
      } -> (tensor<5x1xf32>, tensor<5x1xi64>)
      %soft = linalg.softmax dimension(1) ins(%x : tensor<5x70xf32>)
          outs(%x : tensor<5x70xf32>) -> tensor<5x70xf32>
      return %rows, %columns, %total, %best#1, %soft
          : tensor<5xf32>, tensor<70xf32>, tensor<f32>, tensor<5x1xi64>, tensor<5x70xf32>
    }""",
        [X],
        5,
    )
    soft = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    expected = [X.sum(1) + 1, X.max(0).clip(1), X.sum() + 1, X.argmax(1, keepdims=True), soft]
    for actual, wanted in zip(program.run(*flags), expected, strict=True):
        assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)


def case_reductions_of_masks(flags):
    masks = np.zeros((3, 70), bool)
    masks[1, 69], masks[2] = True, True
    for op, start, expected in [("ori", False, masks.any(1)), ("andi", True, masks.all(1))]:
        text = f"""
    func.func @main(%x: tensor<3x?xi1>, %start: tensor<3xi1>) -> tensor<3xi1> {{
      %y = linalg.reduce {{arith.{op}}} ins(%x : tensor<3x?xi1>) outs(%start : tensor<3xi1>)
          dimensions = [1]
      return %y : tensor<3xi1>
    }}"""
        assert_array_equal(Text(text, [masks, np.full(3, start)], 1).run(*flags)[0], expected)


def case_loops_that_only_an_irregular_map_names(flags):
    program = Text(
        """
    func.func @main(%x: tensor<2x?x1x4xf32>) -> tensor<2xf32> {
      %zero = arith.constant dense<0.0> : tensor<2xf32>
      %y = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k, 0, i + 1)>,
          affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]}
          ins(%x : tensor<2x?x1x4xf32>) outs(%zero : tensor<2xf32>) {
      ^bb0(%v: f32, %sofar: f32):
        %more = arith.addf %v, %sofar : f32
        linalg.yield %more : f32
      } -> tensor<2xf32>
      return %y : tensor<2xf32>
    }""",
        [np.arange(24, dtype="f4").reshape(2, 3, 1, 4)],
        1,
    )
    assert_array_equal(program.run(*flags)[0], [1 + 5 + 9, 14 + 18 + 22])


def case_tensor_ops(flags):
    program = Text(
        """
    func.func @main(%x: tensor<?x70xf32>, %at: index)
        -> (tensor<?x73xf32>, tensor<?x70xf32>, f32, tensor<2xf32>, tensor<66xf32>) {
      %c0 = arith.constant 0 : index
      %v = tensor.extract %x[%at, %at] : tensor<?x70xf32>
      %padded = tensor.pad %x low[1, 2] high[0, 1]
          { ^bb0(%i: index, %j: index): tensor.yield %v : f32 }
          : tensor<?x70xf32> to tensor<?x73xf32>
      %row = tensor.extract_slice %x[0, 0] [1, 30] [1, 1] : tensor<?x70xf32> to tensor<30xf32>
      %with = tensor.insert_slice %row into %x[%at, 3] [1, 30] [1, 2]
          : tensor<30xf32> into tensor<?x70xf32>
      %more = tensor.insert %v into %with[%c0, %at] : tensor<?x70xf32>
      %w = arith.negf %v : f32
      %pair = tensor.from_elements %v, %w : tensor<2xf32>
      %line = tensor.extract_slice %x[1, 0] [1, 70] [1, 1] : tensor<?x70xf32> to tensor<70xf32>
      %taps = tensor.splat %v : tensor<5xf32>
      %zero = arith.constant dense<0.0> : tensor<66xf32>
      %smooth = linalg.conv_1d ins(%line, %taps : tensor<70xf32>, tensor<5xf32>)
          outs(%zero : tensor<66xf32>) -> tensor<66xf32>
      return %padded, %more, %v, %pair, %smooth
          : tensor<?x73xf32>, tensor<?x70xf32>, f32, tensor<2xf32>, tensor<66xf32>
    }""",
        [X, np.int64(2)],
        5,
    )
    v, more = X[2, 2], X.copy()
    more[2, 3:63:2], more[0, 2] = X[0, :30], v
    *exact, smooth = program.run(*flags)
    padded = np.pad(X, [(1, 0), (2, 1)], constant_values=v)
    for actual, wanted in zip(exact, [padded, more, v, [v, -v]], strict=True):
        assert_array_equal(actual, wanted)
    assert_allclose(smooth, np.convolve(X[1], [v] * 5, "valid"), atol=1e-5)
    program.inputs[1] = np.int64(5)
    assert "5" in program.error(*flags) or "must lie within" in program.error(*flags)


def case_masks_and_math(flags):
    program = Text(
        """
    !t = tensor<5x70xf32>
    !n = tensor<5x70xi32>
    func.func @main(%x: !t, %mask: tensor<5x70xi1>, %n: !n) -> (!t, tensor<5x70xi1>, !n) {
      %power = arith.constant dense<-3.0> : !t
      %a = math.powf %x, %power : !t
      %b = math.round %x : !t
      %c = arith.select %mask, %a, %b : tensor<5x70xi1>, !t
      %less = arith.cmpf olt, %x, %b : !t
      %seven = arith.constant dense<7> : !n
      %size = math.absi %n : !n
      %q = arith.floordivsi %n, %seven : !n
      %r = arith.remsi %q, %size : !n
      return %c, %less, %r : !t, tensor<5x70xi1>, !n
    }""",
        [X, X * X > 0.5, np.int32(X * 100) | 1],
        3,
    )
    chosen, less, rest = program.run(*flags)
    n = program.inputs[2]
    assert_allclose(chosen, np.where(X * X > 0.5, X**-3.0, np.round(X)), rtol=1e-5)
    assert_array_equal(less, np.round(X) > X)
    assert_array_equal(rest, np.fmod(n // 7, np.abs(n)))


def case_a_bad_index_is_an_error(flags):
    program = Text(
        """
    func.func @main(%x: tensor<70xf32>, %i: tensor<3xi64>) -> tensor<3xf32> {
      %e = tensor.empty() : tensor<3xf32>
      %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i)
          -> (i)>], iterator_types = ["parallel"]}
          ins(%i : tensor<3xi64>) outs(%e : tensor<3xf32>) {
      ^bb0(%n: i64, %unused: f32):
        %at = arith.index_cast %n : i64 to index
        %v = tensor.extract %x[%at] : tensor<70xf32>
        linalg.yield %v : f32
      } -> tensor<3xf32>
      return %y : tensor<3xf32>
    }""",
        [X[0], np.int64([69, 0, 4])],
        1,
    )
    assert_array_equal(program.run(*flags)[0], X[0, [69, 0, 4]])
    program.inputs[1] = np.int64([1, 1 << 40, 4])
    assert f"{1 << 40} is out of range" in program.error(*flags)


def case_kernels_check_assertions(flags):
    program = Text(
        """#each = affine_map<(i) -> (i)>
    func.func @main(%x: tensor<?xf32>, %fewer: tensor<?xf32>, %i: tensor<70xi64>)
        -> tensor<70xf32> {
      %e = tensor.empty() : tensor<70xf32>
      %c0 = arith.constant 0 : index
      %bound = tensor.dim %fewer, %c0 : tensor<?xf32>
      %y = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
          ins(%i : tensor<70xi64>) outs(%e : tensor<70xf32>) {
      ^bb0(%n: i64, %unused: f32):
        %at = arith.index_cast %n : i64 to index
        %under = arith.cmpi slt, %at, %bound : index
        cf.assert %under, "too far"
        %positive = arith.cmpi sgt, %at, %c0 : index
        cf.assert %positive, "zero, as are the lanes past the end"
        %v = tensor.extract %x[%at] : tensor<?xf32>
        linalg.yield %v : f32
      } -> tensor<70xf32>
      return %y : tensor<70xf32>
    }""",
        [X[0], X[1, :9], np.arange(70) % 8 + 1],
        1,
    )
    assert_array_equal(program.run(*flags)[0], X[0, program.inputs[2]])
    program.inputs[2][69] = 9
    assert re.search("too far|assert at line 12 failed", program.error(*flags))


def case_loops_carry_narrow_floats(flags):
    program = Text(
        """
    func.func @main(%x: f32, %count: index) -> f32 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %first = arith.truncf %x : f32 to bf16
      %last = scf.for %i = %c0 to %count step %c1 iter_args(%a = %first) -> bf16 {
        %square = arith.mulf %a, %a : bf16
        scf.yield %square : bf16
      }
      %y = arith.extf %last : bf16 to f32
      return %y : f32
    }""",
        [np.float32(3), np.int64(3)],
        1,
    )
    assert program.run(*flags)[0] == 6560


def case_loops_carry_quantized_tensors(flags):
    program = Text(
        f"""
    !t = tensor<?x70xf32>
    func.func private @grow(%q: {Q}, %y: !t) -> {Q} {{
      %f = qnt.dequantize %q : ({Q}) -> !t
      %sum = arith.addf %f, %y : !t
      %r = qnt.quantize %sum : (!t) -> {Q}
      return %r : {Q}
    }}
    func.func @main(%x: !t, %n: index) -> (!t, !t, !t) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %q = qnt.quantize %x : (!t) -> {Q}
      %minus = arith.negf %x : !t
      %r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%s = %q, %a = %x, %b = %minus)
          -> ({Q}, !t, !t) {{
        %odd = arith.index_cast %i : index to i1
        %next = scf.if %odd -> {Q} {{
          scf.yield %s : {Q}
        }} else {{
          %g = func.call @grow(%s, %a) : ({Q}, !t) -> {Q}
          scf.yield %g : {Q}
        }}
        scf.yield %next, %b, %a : {Q}, !t, !t
      }}
      %f = qnt.dequantize %r#0 : ({Q}) -> !t
      %limit = arith.constant 20.0 : f32
      %w = scf.while (%s = %q) : ({Q}) -> !t {{
        %d = qnt.dequantize %s : ({Q}) -> !t
        %v = tensor.extract %d[%c0, %c0] : !t
        %go = arith.cmpf olt, %v, %limit : f32
        scf.condition(%go) %d : !t
      }} do {{
      ^bb0(%d: !t):
        %twice = arith.addf %d, %d : !t
        %again = qnt.quantize %twice : (!t) -> {Q}
        scf.yield %again : {Q}
      }}
      return %f, %r#1, %w : !t, !t, !t
    }}""",
        [X, np.int64(3)],
        3,
    )
    grown = doubled = through_int8(X)
    for _ in range(2):
        grown = through_int8(grown + X)
    while doubled[0, 0] < 20:
        doubled = through_int8(doubled + doubled)
    assert_array_equal(program.run(*flags), [grown, -X, doubled])
    program.inputs[1] = np.int64(0)
    assert_array_equal(program.run(*flags)[:2], [through_int8(X), X])


def case_contractions(flags):
    for spec in ["mk,kn->nm", "bmk,nk->bmn", "kb,bnk->bn", "mjk,kjn->mn", "bhk,hbkn->nhb", "k,k->"]:
        sides, result = spec.split("->")
        names = [*sides.split(","), result]
        extents = dict(zip("bhjkmn", [2, 3, 4, 33, 5, 17], strict=True))
        arrays = [RNG.standard_normal([extents[c] for c in name], np.float32) for name in names]
        loops = ", ".join(sorted(set(sides) - {","}))
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(name)})>" for name in names)
        a, b, c = (f"tensor<{''.join(f'{n}x' for n in array.shape)}f32>" for array in arrays)
        program = Text(
            f"""
        func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
          %y = linalg.contract indexing_maps = [{maps}] ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
          return %y : {c}
        }}""",
            arrays,
            1,
        )
        assert_allclose(program.run(*flags)[0], np.einsum(spec, *arrays[:2]) + arrays[2], atol=1e-4)


run_cases(globals())
