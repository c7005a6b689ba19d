# REQUIRES: numpy
# RUN: %python %s %targets
"""Searches written in `linalg` skip runs of terms, and still give what their order gives."""

import numpy as np
from cases import draw_targets, sweep
from compare import assert_same_bits, without_payloads
from draw import pick
from programs import Program, Value

CHOICES = {
    "f": (["ogt", "ogt", "olt", "olt", "oge", "ugt", "ule", "oeq"], ["maximumf", "minimumf"]),
    "i": (["sgt", "sgt", "slt", "sge", "ult", "eq"], ["maxsi", "minsi", "minui"]),
}


def draw_terms(rng, dtype):
    shape = (pick(rng, [1, 3]), pick(rng, [1, 1, 2]), pick(rng, [0, 1, 7, 64, 100, 700, 2100]))
    terms = (rng.standard_normal(shape) * pick(rng, [1, 30])).round()
    terms = np.sort(terms) if rng.random() < 0.2 else terms
    # The extreme is then a zero of either sign.
    terms = np.where(terms > 0, -0.0, terms) if rng.random() < 0.2 else terms
    if dtype[0] == "f" and terms.size and rng.random() < 0.5:
        terms.flat[rng.integers(terms.size, size=2)] = pick(rng, [np.nan, -np.inf, -0.0])
    return terms.astype(dtype)


def check(rng):
    dtype, program = pick(rng, ["f4", "f4", "f2", "f8", "i1", "i4"]), Program()
    terms, axes = draw_terms(rng, dtype), pick(rng, ["ijk", "ijk", "jki"])
    arranged = terms.transpose(["ijk".index(axis) for axis in axes]).copy()
    x = program.argument(arranged, pick(rng, [(), (axes.index("k"),)]))
    best, place = (program.argument(np.full(len(terms), -1, d)) for d in (dtype, "i8"))
    test, extreme = (pick(rng, options) for options in CHOICES[dtype[0]])
    keep = pick(rng, [f"{extreme} %x, %best", "select %wins, %x, %best"])
    program.lines.append(f"""%found:2 = linalg.generic {{
      indexing_maps = [affine_map<(i, j, k) -> ({", ".join(axes)})>,
                       affine_map<(i, j, k) -> (i)>, affine_map<(i, j, k) -> (i)>],
      iterator_types = ["parallel", "reduction", "reduction"]}}
      ins({x.name} : {x.type}) outs({best.name}, {place.name} : {best.type}, {place.type}) {{
    ^bb0(%x: {x.element}, %best: {x.element}, %place: i64):
      %k = linalg.index 2 : index
      %here = arith.index_cast %k : index to i64
      %wins = arith.cmp{dtype[0]} {test}, %x, %best : {x.element}
      %kept = arith.{keep} : {x.element}
      %at = arith.select %wins, %here, %place : i64
      linalg.yield %kept, %at : {x.element}, i64
    }} -> ({best.type}, {place.type})""")
    program.returns(Value("%found#0", best.shape, x.element), Value("%found#1", best.shape, "i64"))
    expected = without_payloads(program.reference())
    for flags in draw_targets(rng):
        assert_same_bits(without_payloads(program.run(*flags)), expected, f"{flags}\n{program}")


sweep(check, 100)
