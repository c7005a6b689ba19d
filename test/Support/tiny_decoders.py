"""Steps of the benchmark's decoders, at a small size."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from programs import Program, Text
from schemes import DTYPES

sys.path.append(str(Path(__file__).parents[2] / "tools" / "scripts"))
from decoder_ir import Decoder, Model

MODEL = Model(hidden=128, heads=4, groups=2, ffn=192, layers=2, vocabulary=100)
CAPACITY = 300


def draw_storage(rng, value):
    floats = rng.standard_normal(value.shape) / (value.shape[-1] ** 0.5 if value.scheme else 1)
    floats = floats.astype(DTYPES[value.element])
    if not value.scheme:
        return [floats]
    plain = replace(value, scheme="").type
    text = f"""func.func @main(%x: {plain}) -> {value.type} {{
      %q = qnt.quantize %x : ({plain}) -> {value.type}
      return %q : {value.type}
    }}"""
    return Text(text, [floats], 2).reference()


def draw_step(model, cache, start, count) -> Program:
    rng, decoder = np.random.default_rng(0), Decoder(model, CAPACITY, cache)
    values = {value.name: value for value in decoder.weights + decoder.inputs}
    inputs = [rng.integers(model.vocabulary, size=count, dtype="i4"), np.int32(start)]
    for argument in decoder.arguments[2:]:
        inputs += draw_storage(rng, values[argument.split(":")[0]])
    return Text(decoder.text, inputs, 1 + 2 * model.layers * (1 if cache == "f16" else 2))
