# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""Each function keeps the bound of docs/programs.md, over the whole range of its type."""

import math

import ml_dtypes
import numpy as np
from cases import run_cases
from programs import Text
from schemes import FLOATS

# Each op's exact function, and the most units in the last place that it may be off by in f32.
FUNCTIONS = {
    "atan": (np.arctan, 48),
    "cos": (np.cos, 5),
    "cosh": (np.cosh, 5),
    "erf": (np.vectorize(math.erf), 5),
    "exp": (np.exp, 5),
    "exp2": (np.exp2, 5),
    "expm1": (np.expm1, 5),
    "log": (np.log, 5),
    "log1p": (np.log1p, 5),
    "log2": (np.log2, 5),
    "powf": (np.power, 5),
    "sin": (np.sin, 5),
    "sinh": (np.sinh, 5),
    "tan": (np.tan, 5),
    "tanh": (np.tanh, 5),
}
RNG = np.random.default_rng(0)
SPECIAL = [0.0, -0.0, 1, -1, 2, 3, 0.5, -2.5, 89, np.inf, -np.inf, np.nan]
X = np.concatenate(
    [
        np.repeat(SPECIAL, len(SPECIAL)),
        RNG.standard_normal(1000) * 3,
        RNG.standard_normal(1000) * 40,
        RNG.choice([-1, 1], 1000) * 10 ** RNG.uniform(-37, 38, 1000),
        # Subnormals, and what gives them in exp, exp2 and powf.
        RNG.choice([-1, 1], 200) * 10 ** RNG.uniform(-45.5, -37, 200),
        RNG.uniform(-105, -86, 200),
        RNG.uniform(-152, -125, 200),
        10 ** RNG.uniform(-23, -12, 200),
        10 ** RNG.uniform(15, 18, 200),
    ]
)
Y = np.resize(SPECIAL, X.shape)
np.seterr(all="ignore")


def check(element, flags):
    kind, info = f"tensor<?x{element}>", ml_dtypes.finfo(FLOATS[element])
    lines = [f"%{op} = math.{op} %x{', %y' * (op == 'powf')} : {kind}" for op in FUNCTIONS]
    kinds = ", ".join([kind] * len(lines))
    lines.append(f"return {', '.join(f'%{op}' for op in FUNCTIONS)} : {kinds}")
    text = f"func.func @main(%x: {kind}, %y: {kind}) -> ({kinds}) {{ {' '.join(lines)} }}"
    inputs = [X.astype(info.dtype), Y.astype(info.dtype)]
    x, y = (values.astype("f8") for values in inputs)
    results = Text(text, inputs, len(FUNCTIONS)).run(*flags)
    for (op, (function, units)), result in zip(FUNCTIONS.items(), results, strict=True):
        actual = result.view(info.dtype).astype("f8")
        exact = function(x, y) if op == "powf" else function(x)
        unit = np.maximum(2 ** np.floor(np.log2(abs(exact))), float(info.tiny)) * float(info.eps)
        growth = 4 * abs(np.log(abs(exact))).clip(max=104) if op == "powf" else 0
        bound = unit * (units + growth if element == "f32" else 1)
        is_right = (actual == exact.astype(info.dtype).astype("f8")) | (abs(actual - exact) < bound)
        for at in np.flatnonzero(~is_right & ~(np.isnan(actual) & np.isnan(exact))):
            raise AssertionError(f"{op}({x[at]}, {y[at]}) is {actual[at]}, not {exact[at]}")


def case_every_function(flags):
    for element in ("f32", "f16", "bf16"):
        check(element, flags)


run_cases(globals())
