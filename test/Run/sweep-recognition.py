# REQUIRES: numpy
# RUN: %python %s %root/tools/scripts %targets
"""Attention is found however it is spelled, and gives what the ops that spell it give."""

import sys

import numpy as np
from cases import draw_targets, sweep
from draw import pick
from programs import Text

sys.path.append(sys.argv.pop(1))
from model_ir import Function, Value

MULTIPLY = "%p = arith.mulf %x0, %x1; %y = arith.addf %sum, %p"
LOWEST = ["0xFF800000", "-3.40282347e38", "-1.0e30"]


class Speller(Function):
    def __init__(self, rng):
        super().__init__()
        self.rng, self.arrays = rng, []
        self.batches, self.groups, self.share = (pick(rng, [1, 2, 3]) for _ in range(3))
        self.count, self.keys = pick(rng, [1, 5, 70]), pick(rng, [2, 40, 300])
        self.tokens = None if rng.random() < 0.3 else self.count
        self.heads, self.width = self.groups * self.share, pick(rng, [8, 32])
        self.shape = (self.batches, self.heads, self.tokens, self.keys)
        # What the qnt.attention must have, and what it mustn't.
        self.wanted, self.unwanted = [], []

    def given(self, array, shape=None):
        self.arrays.append(array)
        element = {"f": f"f{8 * array.itemsize}", "i": f"i{8 * array.itemsize}", "b": "i1"}[
            array.dtype.kind
        ]
        return self.take(Value(f"%a{len(self.arrays)}", shape or array.shape, element))

    def floats(self, *shape, dtype="f4"):
        array = self.rng.standard_normal([self.count if n is None else n for n in shape])
        return self.given(array.astype(dtype), shape)

    def draw_cache(self):
        """[B, H, S, D], from a cache that has only the groups."""
        shape = (self.batches, self.groups, self.keys, self.width)
        cache = self.floats(*shape, dtype=pick(self.rng, ["f4", "f2"]))
        if cache.element == "f16":
            cache = self.define(f"arith.extf {cache.name} : {cache.type} to", shape)
        elif self.rng.random() < 0.3:
            codes = self.qnt("quantize {}", [cache], Value("", shape, "f32", "int8"))
            cache = self.qnt("dequantize {}", [codes], cache)
            self.unwanted.append("dequantize")
        repeated = (*shape[:2], self.share, *shape[2:])
        if self.rng.random() < 0.5:
            cache = self.reshape(cache, *shape[:2], 1, *shape[2:])
            cache = self.qnt("expand {}", [cache], Value("", repeated))
        else:
            out = self.empty(repeated)
            text = (
                f"linalg.broadcast ins({cache.name} : {cache.type}) outs({out.name} : {out.type})"
            )
            cache = Value(f"%{len(self.lines)}", repeated)
            self.lines.append(f"{cache.name} = {text} dimensions = [2]")
        self.unwanted.append("x".join(map(str, repeated)) + "x" if self.share > 1 else "expand")
        return self.reshape(cache, self.batches, self.heads, *shape[2:])

    def multiply(self, lhs, rhs, is_transposed):
        columns = rhs.shape[2 if is_transposed else 3]
        if self.rng.random() < 0.5:
            axes = "bhmk,bhnk->bhmn" if is_transposed else "bhmk,bhkn->bhmn"
            return self.map(axes, [lhs, rhs], MULTIPLY, (*lhs.shape[:3], columns))
        rhs = self.permute(rhs, 0, 1, 3, 2) if is_transposed else rhs
        a, b = (self.reshape(x, self.batches * self.heads, *x.shape[2:]) for x in (lhs, rhs))
        out = self.fill((*a.shape[:2], columns), "0.0")
        text = f"linalg.batch_matmul ins({a.name}, {b.name} : {a.type}, {b.type})"
        product = self.define(f"{text} outs({out.name} : {out.type}) ->", out.shape)
        return self.reshape(product, *lhs.shape[:3], columns)

    def draw_band(self):
        """Whether each key is seen, from ranges and a position for each entry."""
        first = pick(self.rng, [0, 0, -3])
        starts = self.given(self.rng.integers(first, self.keys + 3, self.batches).astype("i8"))
        ranges = [
            self.map(
                "->a",
                [],
                "%i = linalg.index 0 : index; %y = arith.index_cast %i : index to i64",
                (n,),
                "i64",
            )
            for n in (self.tokens, self.keys)
        ]
        form = pick(self.rng, ["causal", "window", "length", "unsigned"])
        body = {
            "causal": "%p = arith.addi %x0, %x1 : i64; %y = arith.cmpi sge, %p, %x2 : i64",
            "window": """%p = arith.addi %x0, %x1 : i64; %a = arith.cmpi sle, %x2, %p : i64;
                %w = arith.constant 7 : i64; %d = arith.subi %p, %x2 : i64;
                %b = arith.cmpi slt, %d, %w : i64; %y = arith.andi %a, %b : i1""",
            "length": "%y = arith.cmpi slt, %x2, %x0 : i64",
            "unsigned": "%y = arith.cmpi ule, %x2, %x0 : i64",
        }[form]
        self.wanted += ["lengths(", *["window = 7"] * (form == "window")]
        self.unwanted.append("mask(")
        return self.map(
            "b,t,s->bts", [starts, *ranges], body, (self.batches, *self.shape[2:]), "i1"
        )

    def mask(self, scores):
        form = pick(self.rng, ["none", "band", "band", "added band", "given", "added"])
        if form == "none":
            return scores
        if form == "added":
            self.wanted.append("mask(")
            return self.add(scores, self.floats(*self.shape[1:]))
        if form == "given":
            self.wanted.append("mask(")
            seen = self.rng.random((self.batches, self.count, self.keys)) < pick(
                self.rng, [0.02, 0.8]
            )
            seen = self.given(seen, (self.batches, *self.shape[2:]))
        else:
            seen = self.draw_band()
        lowest = f"%low = arith.constant {pick(self.rng, LOWEST)}"
        if form == "added band":
            body = f"{lowest}; %z = arith.constant 0.0; %y = arith.select %x0, %z, %low"
            bias = self.map("bts->bts", [seen], body, seen.shape)
            return self.map(
                "bhts,bts->bhts", [scores, bias], "%y = arith.addf %x1, %x0", self.shape
            )
        body = f"{lowest}; %y = arith.select %x1, %x0, %low"
        if self.rng.random() < 0.5:
            body = f"""{lowest}; %t = arith.constant 1 : i1; %n = arith.xori %x1, %t : i1;
                %y = arith.select %n, %low, %x0"""
        return self.map("bhts,bts->bhts", [scores, seen], body, self.shape)

    def softmax(self, scores):
        if self.rng.random() < 0.5:
            out = self.empty(self.shape)
            text = f"linalg.softmax dimension(3) ins({scores.name} : {scores.type})"
            return self.define(f"{text} outs({out.name} : {out.type}) ->", self.shape)

        def spread(body, terms, totals):
            kept = self.reshape(totals, *self.shape[:3], 1)
            return self.map("bhts,bht0->bhts", [terms, kept], body, self.shape)

        peaks = self.map(
            "bhts->bht", [scores], "%y = arith.maximumf %x0, %sum", self.shape[:3], start=LOWEST[0]
        )
        powers = self.apply("%y = math.exp %x0", spread("%y = arith.subf %x0, %x1", scores, peaks))
        totals = self.map("bhts->bht", [powers], "%y = arith.addf %x0, %sum", self.shape[:3])
        return spread("%y = arith.divf %x0, %x1", powers, totals)

    def write(self):
        queries = self.floats(*self.shape[:3], self.width)
        self.lines.append("%c2 = arith.constant 2 : index")
        self.lines.append(f"%tokens = tensor.dim {queries.name}, %c2 : {queries.type}")
        scores = self.multiply(queries, self.draw_cache(), is_transposed=True)
        operation = pick(self.rng, ["mulf %c, %x0", "divf %x0, %c"])
        scores = self.apply(f"%c = arith.constant 0.7; %y = arith.{operation}", scores)
        if self.rng.random() < 0.2:
            body = """%c = arith.constant 5.0; %r = arith.divf %x0, %c; %t = math.tanh %r;
                %y = arith.mulf %t, %c"""
            scores = self.apply(body, scores)
            self.wanted.append("softcap = 5")
        shares = self.softmax(self.mask(scores))
        text = self.finish([self.multiply(shares, self.draw_cache(), is_transposed=False)])
        return Text(text, [a.astype("i1") if a.dtype == bool else a for a in self.arrays], 1)


def check(rng):
    speller = Speller(rng)
    program = speller.write()
    raised = program.after("--qnt-recognize")
    for text in ("qnt.attention", *speller.wanted):
        assert text in str(raised), f"no {text}\n{program}\n{raised}"
    for text in ("matmul", "math.exp", *speller.unwanted):
        assert text not in str(raised), f"still has {text}\n{program}\n{raised}"
    (expected,) = program.reference()
    for (actual,) in (raised.reference(), *(program.run(*flags) for flags in draw_targets(rng))):
        np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=1e-4, err_msg=str(program))


sweep(check, 50)
