"""Random uses of qnt.attention, and their results by NumPy."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from draw import draw_scheme, pick, with_super_blocks
from programs import Program, Value, hide
from schemes import FLOATS, FP8, INT4, INT8


@dataclass
class Case:
    """The program gives the result, and then the keys and the values as floats."""

    program: Program
    queries: np.ndarray
    lengths: np.ndarray
    bias: np.ndarray
    sinks: np.ndarray
    options: dict = field(default_factory=dict)


def take_mask(program, mask, dynamic=()):
    if mask.dtype != bool:
        return program.argument(mask, dynamic)
    value = Value(f"%a{len(program.inputs)}", hide(mask.shape, dynamic), "i1")
    return program.take(value, mask.astype(np.int8))


def add_attention(program, operands, optional=None, options=None, element="f32"):
    optional = optional or {}
    text = "attention " + ", ".join(value.name for value in operands)
    text += "".join(f" {name}({value.name})" for name, value in optional.items())
    text += "".join(f" {name} = {value}" for name, value in (options or {}).items())
    shape = (*operands[0].shape[:3], operands[2].shape[3])
    return program.emit(text, [*operands, *optional.values()], (shape, element))[0]


def draw_cache(rng, program, shape, lengths, dynamic):
    floats = rng.standard_normal(shape)
    scheme = pick(rng, [None, None, None, INT8, INT4, FP8, draw_scheme(rng, 4)])
    scheme = scheme and with_super_blocks(rng, scheme, 0.15)
    if not scheme or (len(scheme.block) == 1 and not scheme.global_scale):
        for entry, length in enumerate(lengths):
            floats[entry, :, length:] = np.nan
    cache = program.argument(floats.astype(FLOATS[pick(rng, ["f32", "f16", "bf16"])]), dynamic)
    if not scheme:
        return cache, program.cast(cache, "f32")
    cache = program.quantize(cache, scheme)
    return cache, program.dequantize(cache)


def draw_case(
    rng,
    widths=(1, 7, 32, 64, 64, 80, 128, 160),
    may_hide="BHTGSDE",
    query_types=("f32", "f32", "f16", "bf16"),
):
    batches, groups = pick(rng, [1, 1, 2, 3]), pick(rng, [1, 2, 3])
    heads, count = groups * pick(rng, [1, 2, 3, 4, 5, 8]), pick(rng, [0, 1, 1, 1, 2, 7, 50, 131])
    capacity = pick(rng, [0, 1, 5, 48, 70, 256, 300, 600])
    width, value_width = (pick(rng, widths) for _ in range(2))
    axes = [name for name in may_hide if rng.random() < 0.5] if rng.random() < 0.5 else []

    def hidden(names):
        return [axis for axis, name in enumerate(names) if name in axes]

    program, optional, options = Program(), {}, {}
    lengths = np.full(batches, capacity)
    if rng.random() < 0.6:
        given = rng.integers(capacity + 1, size=pick(rng, [(), (batches,), (batches,)]))
        optional["lengths"] = program.argument(given.astype(pick(rng, ["i4", "i8"])), hidden("B"))
        lengths[:] = given
    bias, sinks = np.zeros(()), np.full(heads, -np.inf)
    if rng.random() < 0.4:
        shape = [n if rng.random() < 0.7 else 1 for n in (batches, heads, count, capacity)]
        shape = shape[rng.integers(4) :]
        mask = rng.random(shape) < pick(rng, [0.002, 0.5, 0.9])
        bias = np.where(mask, 0, -np.inf)
        if rng.random() < 0.5:
            mask = bias = (bias + rng.standard_normal(shape)).astype(
                FLOATS[pick(rng, ["f32", "f16"])]
            )
        optional["mask"] = take_mask(program, mask, hidden("BHTS"[4 - len(shape) :]))
    if rng.random() < 0.25:
        sinks = np.float32(3 * rng.standard_normal(heads))
        optional["sinks"] = program.argument(sinks, hidden("H"))
    if rng.random() < 0.6:
        options["causal"] = "true"
        if rng.random() < 0.4:
            options["window"] = pick(rng, [1, 3, 60, 270, 2**62])
    if rng.random() < 0.3:
        options["scale"] = pick(rng, [0.125, -0.5, 2.0])
    if rng.random() < 0.25:
        options["softcap"] = pick(rng, [0.5, 30.0, 1000000.0])
    queries = rng.standard_normal((batches, heads, count, width))
    queries = queries.astype(FLOATS[pick(rng, query_types)])
    (keys, key_floats), (values, value_floats) = (
        draw_cache(rng, program, (batches, groups, capacity, last), lengths, hidden("BGS" + name))
        for last, name in ((width, "D"), (value_width, "E"))
    )
    operands = [program.argument(queries, hidden("BHTD")), keys, values]
    result = add_attention(program, operands, optional, options, pick(rng, ["f32", "f32", "bf16"]))
    program.returns(result, key_floats, value_floats)
    return Case(program, queries, lengths, bias, sinks, options)


def assert_within_bound(case, actual, keys, values, may_round=False):
    """The bound of docs/numerics.md."""
    queries, options = np.float64(case.queries), case.options
    _, heads, count, width = queries.shape
    places, lengths = np.arange(keys.shape[2]), case.lengths[:, None, None, None]
    keys, values = (
        np.where(places[:, None] < lengths, np.float64(x), 0).repeat(heads // x.shape[1], axis=1)
        for x in (keys, values)
    )
    scale = options.get("scale", width**-0.5)
    scores = queries @ keys.swapaxes(2, 3) * scale
    if "softcap" in options:
        scores = options["softcap"] * np.tanh(scores / options["softcap"])
    last = lengths - 1 + (np.arange(count)[:, None] - count + 1) * ("causal" in options)
    is_seen = (places <= last) & (last - places < options.get("window", 2**62))
    scores = np.where(is_seen, scores + np.float64(case.bias), -np.inf)
    sinks = np.float64(case.sinks)[:, None, None]
    peaks = np.maximum(scores.max(3, keepdims=True, initial=-1e300), sinks)
    shares = np.exp(scores - peaks)
    shares /= np.maximum(shares.sum(3, keepdims=True) + np.exp(sinks - peaks), 1e-300)
    exact = shares @ values

    terms = np.abs(queries) @ np.abs(keys).swapaxes(2, 3) * abs(scale) + np.abs(scores)
    largest = np.where(scores > -np.inf, terms, 0).max(3, keepdims=True, initial=0)
    relative = 2.0**-23 * (len(places) + 32 + (width + 16) * largest)
    floor = 2.0**-100
    if may_round and case.queries.itemsize == 2:
        narrow = ml_dtypes.finfo(case.queries.dtype)
        floor = max(floor, float(narrow.smallest_subnormal))
        relative += float(narrow.eps) * (2 + largest)
        relative += floor * abs(scale) * np.abs(queries).sum(3, keepdims=True)
    info = ml_dtypes.finfo(actual.dtype)
    bound = relative * (shares @ np.abs(values)) + np.abs(exact) * float(info.eps) / 2
    bound += floor * (np.abs(values).sum(2, keepdims=True) + (floor > 2.0**-100))
    wrong = np.argwhere(~(np.abs(np.float64(actual) - exact) <= bound))
    assert not len(wrong), (
        f"{len(wrong)} of {exact.size} differ; at {wrong[0]}, got {actual[tuple(wrong[0])]} and "
        f"wanted {exact[tuple(wrong[0])]}\n{case.program}"
    )
