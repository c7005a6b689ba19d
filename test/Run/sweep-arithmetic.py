# REQUIRES: numpy
# RUN: %python %s %targets
"""Random `arith` and exact `math` ops on every type, in a kernel or on the host, to the bit."""

import numpy as np
from cases import sweep, targets
from compare import assert_same_bits, without_payloads
from draw import pick
from programs import Text

INTEGERS = {f"i{bits}": bits for bits in (1, 4, 8, 16, 24, 32, 64)}
FLOATS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64}
TOTAL = ["addi", "subi", "muli", "andi", "ori", "xori", "maxsi", "maxui", "minsi", "minui"]
DIVISIONS = ["divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi"]
ORDERS = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
FLOAT_ORDERS = [n + o for n in "ou" for o in ("eq", "ne", "lt", "le", "gt", "ge")] + ["ord", "uno"]
MODES = ["to_nearest_even", "to_nearest_away", "downward", "upward", "toward_zero"]
ROUNDINGS = ["ceil", "floor", "round", "roundeven", "trunc"]


def draw_integers(rng, count):
    """Of every size, and often beside a power of two or a tie of some float type."""
    edges = (np.int64(1) << rng.integers(64, size=(3, count))) * rng.integers(-1, 2, (3, count))
    edges = edges[0] + edges[1] + rng.integers(-1, 2, count)
    any_size = rng.integers(-(2**63), 2**63, count) >> rng.integers(64, size=count)
    return np.where(rng.random(count) < 0.5, edges, any_size)


def draw_reals(rng, count):
    special = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, 0.49999997, 65520.0, 1e-40, 6e-8, np.inf, -np.inf]
    kinds = [
        rng.choice([*special, np.nan], count),
        rng.standard_normal(count) * 3,
        rng.integers(-40, 40, count) / 4,
        np.ldexp(draw_integers(rng, count), rng.integers(-70, 10, count)),
    ]
    return np.choose(rng.integers(len(kinds), size=count), kinds)


class Body:
    """Ops on %i0, %i1, %f0 and %f1. It steers clear of errors, and of the bits of a NaN."""

    def __init__(self, rng, in_kernel):
        self.rng, self.in_kernel, self.lines = rng, in_kernel, []
        self.made = [("%i0", "i64"), ("%i1", "i64"), ("%f0", "f64"), ("%f1", "f64")]

    def pick(self, options):
        return pick(self.rng, list(options))

    def add(self, op, kind, *operands):
        dialect = "" if "." in op else "arith."
        self.lines.append(f"%v{len(self.lines)} = {dialect}{op} {', '.join(operands)} : {kind}")
        return f"%v{len(self.lines) - 1}"

    def constant(self, number, kind):
        return self.add(
            "constant", kind, f"{float(number):#.8e}" if kind in FLOATS else str(number)
        )

    def convert(self, value, source, kind):
        if source == kind:
            return value
        bits = INTEGERS | FLOATS
        if "index" in (source, kind):
            op = self.pick(["index_cast", "index_castui"])
        elif bits[source] == bits[kind]:
            return self.convert(self.convert(value, source, "f32"), "f32", kind)
        elif kind in FLOATS:
            op = "extf" if bits[source] < bits[kind] else "truncf"
            if op == "truncf" and self.rng.random() < 0.2:
                value += f" {self.pick(MODES)}"
        else:
            op = self.pick(["extsi", "extui"]) if bits[source] < bits[kind] else "trunci"
        return self.add(op, f"{source} to {kind}", value)

    def operand(self, kind):
        alike = [made for made in self.made if (made[1] in FLOATS) == (kind in FLOATS)]
        return self.convert(*self.pick(alike), kind)

    def without_nan(self, x, kind):
        """A NaN's sign and payload are open."""
        return self.add(
            "select", kind, self.add("cmpf ord,", kind, x, x), x, self.constant(1, kind)
        )

    def draw_integer_op(self):
        kind = self.pick([*INTEGERS, "index"])
        a, b, bits = self.operand(kind), self.operand(kind), INTEGERS.get(kind, 64)
        form = self.pick(["total", "divide", "shift", "compare", "select", "to float", "abs"])
        if form == "divide" and bits > 1:
            # Neither 0 nor -1.
            b = self.add("andi", kind, b, self.constant(-2, kind))
            b = self.add("ori", kind, b, self.constant(2, kind))
            return self.add(self.pick(DIVISIONS), kind, a, b), kind
        if form == "shift" and bits > 1:
            if self.rng.random() < 0.7:
                b = self.add("remui", kind, b, self.constant(bits, kind))
            return self.add(self.pick(["shli", "shrsi", "shrui"]), kind, a, b), kind
        if form == "compare":
            return self.add(f"cmpi {self.pick(ORDERS)},", kind, a, b), "i1"
        if form == "select":
            return self.add("select", kind, self.operand("i1"), a, b), kind
        if form == "to float" and kind != "index":
            real = self.pick(FLOATS)
            if FLOATS[real] == bits and self.rng.random() < 0.3:
                return self.add("bitcast", f"{kind} to {real}", a), real
            return self.add(self.pick(["sitofp", "uitofp"]), f"{kind} to {real}", a), real
        if form == "abs" and self.in_kernel:
            return self.add("math.absi", kind, a), kind
        return self.add(self.pick(TOTAL), kind, a, b), kind

    def draw_float_op(self):
        kind = self.pick(FLOATS)
        a, b = self.operand(kind), self.operand(kind)
        form = self.pick(["basic", "extreme", "compare", "to integer", "bits", "round", "math"])
        if form == "extreme":
            op = self.pick(["maximumf", "minimumf", "maxnumf", "minnumf"])
            extreme = self.add(op, kind, a, b)
            # The latter two may give either zero.
            return self.add(
                "addf", kind, extreme, self.constant(0, kind)
            ) if "num" in op else extreme, kind
        if form == "compare":
            return self.add(f"cmpf {self.pick(FLOAT_ORDERS)},", kind, a, b), "i1"
        if form == "to integer":
            whole, signed = self.pick(list(INTEGERS)[1:]), self.rng.random() < 0.5
            return self.add("fptosi" if signed else "fptoui", f"{kind} to {whole}", a), whole
        if form == "bits":
            whole = f"i{FLOATS[kind]}"
            return self.add("bitcast", f"{kind} to {whole}", self.without_nan(a, kind)), whole
        if form == "round" and self.in_kernel and kind != "f64":
            return self.add(f"math.{self.pick(ROUNDINGS)}", kind, a), kind
        if form == "math" and self.in_kernel:
            op = self.pick(["absf", "sqrt", "copysign", "fma"])
            if op == "fma":
                return self.add("math.fma", kind, a, b, self.operand(kind)), kind
            return self.add(
                f"math.{op}", kind, a, *[self.without_nan(b, kind)] * (op == "copysign")
            ), kind
        op = self.pick(["addf", "subf", "mulf", "divf", "negf"])
        return self.add(op, kind, a, *[b] * (op != "negf")), kind

    def draw(self, count):
        """The results of so many ops, as i64 or f64."""
        for _ in range(count):
            self.made.append(self.pick([self.draw_integer_op, self.draw_float_op])())
        wide = ["f64" if kind in FLOATS else "i64" for _, kind in self.made[4:]]
        return [self.convert(*m, w) for m, w in zip(self.made[4:], wide, strict=True)], wide


def as_tensors(kinds):
    return ", ".join(f"tensor<?x{kind}>" for kind in kinds)


def spell_kernel(lines, results, kinds):
    given = ["i64", "i64", "f64", "f64"]
    maps = ", ".join(["affine_map<(i) -> (i)>"] * (4 + len(kinds)))
    outs = ", ".join("%a" if kind == "i64" else "%c" for kind in kinds)
    unused = ", ".join(f"%out{n}: {kind}" for n, kind in enumerate(kinds))
    names = ", ".join(f"%y{n}" for n in range(len(kinds)))
    return f"""func.func @main(%a: tensor<?xi64>, %b: tensor<?xi64>, %c: tensor<?xf64>,
    %d: tensor<?xf64>) -> ({as_tensors(kinds)}) {{
  {names} = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
      ins(%a, %b, %c, %d : {as_tensors(given)}) outs({outs} : {as_tensors(kinds)}) {{
  ^bb0(%i0: i64, %i1: i64, %f0: f64, %f1: f64, {unused}):
    {lines}
    linalg.yield {", ".join(results)} : {", ".join(kinds)}
  }} -> ({as_tensors(kinds)})
  return {names} : {as_tensors(kinds)}
}}"""


def spell_host(lines, results, kinds):
    return f"""func.func @main(%i0: i64, %i1: i64, %f0: f64, %f1: f64) -> ({", ".join(kinds)}) {{
    {lines}
    return {", ".join(results)} : {", ".join(kinds)}
}}"""


def check(rng):
    in_kernel = rng.random() < 0.7
    body = Body(rng, in_kernel)
    results, kinds = body.draw(12)
    text = (spell_kernel if in_kernel else spell_host)("\n    ".join(body.lines), results, kinds)
    inputs = [draw(rng, 301) for draw in (draw_integers, draw_integers, draw_reals, draw_reals)]
    program = Text(text, inputs if in_kernel else [values[0] for values in inputs], len(kinds))
    flags = pick(rng, targets())
    outputs = map(without_payloads, (program.run(*flags), program.reference()))
    assert_same_bits(*outputs, f"{flags}\n{text}")


sweep(check, 100)
