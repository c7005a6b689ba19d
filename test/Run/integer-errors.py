# REQUIRES: numpy
# RUN: %python %s --target=reference --target=portable %targets
"""A bad division or a bad step is an error, but only where the program computes it."""

import re

import numpy as np
from cases import run_cases
from numpy.testing import assert_array_equal
from programs import Text

SIGNED = ["divsi", "remsi", "ceildivsi", "floordivsi"]
DIVISIONS = [*SIGNED, "divui", "remui", "ceildivui"]


def assert_division_fails(program, flags):
    """A kernel gives only the line."""
    error, line = program.error(*flags), str(program).split("div")[0].split("rem")[0].count("\n")
    assert re.search(f"division by zero|overflow|at line {line + 1} failed", error), error


def divide(op, kind, a, b):
    text = f"""func.func @main(%a: {kind}, %b: {kind}) -> {kind} {{
      %y = arith.{op} %a, %b : {kind}
      return %y : {kind} }}"""
    return Text(text, [a, b], 1)


def case_every_division(flags):
    """The ops take turns at the widths. A CPU's model changes only the kernels."""
    checks_host = not flags[0].startswith("--cpu=x86")
    for number, op in enumerate(DIVISIONS):
        bits = 8 << number % 4
        whole = np.dtype(f"i{bits // 8}").type
        for a, b in [(7, 0)] + [(np.iinfo(whole).min, -1)] * (op in SIGNED):
            if checks_host:
                assert_division_fails(divide(op, f"i{bits}", whole(a), whole(b)), flags)
            lines = whole([9] * 36 + [a]), whole([2] * 36 + [b])
            assert_division_fails(divide(op, f"tensor<?xi{bits}>", *lines), flags)


def case_lanes_past_the_end(flags):
    """Those load zeros. The least integer and -1 are both fine apart."""
    for a, b in (np.int32([-(2**31), 7, 9]), np.int32([2, -1, 4])), (np.int32([]), np.int32([])):
        assert_array_equal(divide("floordivsi", "tensor<?xi32>", a, b).run(*flags)[0], a // b)


def case_constant_zero(flags):
    text = """func.func @main(%a: tensor<3xi32>) -> tensor<3xi32> {
      %zero = arith.constant dense<0> : tensor<3xi32>
      %y = linalg.div ins(%a, %zero : tensor<3xi32>, tensor<3xi32>) outs(%a : tensor<3xi32>)
          -> tensor<3xi32>
      return %y : tensor<3xi32> }"""
    assert_division_fails(Text(text, [np.int32([1, 2, 3])], 1), flags)


def case_indexing_map(flags):
    text = """func.func @main(%a: tensor<?xi32>) -> tensor<?xi32> {
      %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i mod 0)>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]} ins(%a : tensor<?xi32>) outs(%a : tensor<?xi32>) {
      ^bb0(%v: i32, %unused: i32):
        linalg.yield %v : i32
      } -> tensor<?xi32>
      return %y : tensor<?xi32> }"""
    assert "positive constants" in Text(text, [np.int32([1, 2])], 1).error(*flags)


def case_after_a_matmul(flags):
    text = """!f = tensor<2x2xf32>
    !n = tensor<2x2xi32>
    func.func @main(%x: !f, %a: !n) -> !n {
      %product = qnt.matmul %x, %x : (!f, !f) -> !f
      %b = arith.fptosi %product : !f to !n
      %y = arith.divsi %a, %b : !n
      return %y : !n }"""
    a = np.full((2, 2), 100, "i4")
    assert_array_equal(Text(text, [np.ones((2, 2), "f4"), a], 1).run(*flags)[0], a // 2)
    assert_division_fails(Text(text, [np.eye(2, dtype="f4"), a], 1), flags)


def case_branches(flags):
    """The quotient is a size, which is computed ahead of its branch."""
    text = """func.func @main(%x: tensor<?xi32>, %a: index, %b: index, %take: i8) -> i32 {
      %taken = arith.trunci %take : i8 to i1
      %c0 = arith.constant 0 : index
      %none = arith.constant -1 : i32
      %y = scf.if %taken -> i32 {
        %size = arith.divsi %a, %b : index
        %part = tensor.extract_slice %x[0] [%size] [1] : tensor<?xi32> to tensor<?xi32>
        %rest = arith.remsi %part, %part : tensor<?xi32>
        %first = tensor.extract %rest[%c0] : tensor<?xi32>
        scf.yield %first : i32
      } else {
        scf.yield %none : i32
      }
      return %y : i32 }"""

    def call(a, b, take):
        return Text(text, [np.int32([5, 0]), np.int64(a), np.int64(b), np.int8(take)], 1)

    assert call(1, 1, 1).run(*flags)[0] == 0
    for a, b in (2, 1), (1, 0), (-(2**63), -1):
        assert call(a, b, 0).run(*flags)[0] == -1
    assert_division_fails(call(1, 0, 1), flags)


def case_padding(flags):
    """Inside the source, the body would divide by zero and read out of range."""
    text = """func.func @main(%x: tensor<3xi64>, %table: tensor<?xi64>) -> tensor<5xi64> {
      %c3 = arith.constant 3 : index
      %y = tensor.pad %x low[0] high[2] {
      ^bb0(%i: index):
        %at = arith.subi %i, %c3 : index
        %entry = tensor.extract %table[%at] : tensor<?xi64>
        %count = arith.index_cast %i : index to i64
        %share = arith.divsi %entry, %count : i64
        tensor.yield %share : i64
      } : tensor<3xi64> to tensor<5xi64>
      return %y : tensor<5xi64> }"""
    x = np.int64([1, 2, 3])
    assert_array_equal(Text(text, [x, np.int64([30, 80])], 1).run(*flags)[0], [1, 2, 3, 10, 20])
    assert re.search("out of range|at line 6", Text(text, [x, np.int64([30])], 1).error(*flags))


def count_trips(kind, bounds, step="%step", prefix=""):
    text = f"""func.func @main(%first: {kind}, %end: {kind}, %step: {kind}) -> (i32, {kind}) {{
      %zero = arith.constant 0 : {kind}
      %none = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %y:2 = scf.for {prefix} %i = %first to %end step {step}
          iter_args(%count = %none, %last = %zero) -> (i32, {kind}) : {kind} {{
        %more = arith.addi %count, %one : i32
        scf.yield %more, %i : i32, {kind}
      }}
      return %y#0, %y#1 : i32, {kind} }}"""
    return Text(text, list(bounds), 2)


def case_steps(flags):
    for step in 0, -1:
        assert "step of 1 or more" in count_trips("i32", np.int32([0, 5, step])).error(*flags)
    assert "step of 1 or more" in count_trips("i32", np.int32([0, 5, 1]), "%zero").error(*flags)
    assert count_trips("i32", np.int32([5, 5, 2])).run(*flags) == [0, 0]
    # The last increment of each of these wraps around.
    assert count_trips("i8", np.int8([-100, 127, 50])).run(*flags) == [5, 100]
    assert count_trips("i8", np.int8([0, -1, 100]), prefix="unsigned").run(*flags) == [3, -56]
    assert count_trips("index", np.int64([1, 9, 2**63 - 1])).run(*flags) == [1, 1]


run_cases(globals())
