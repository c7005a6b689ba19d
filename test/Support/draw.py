"""Random schemes, shapes and data."""

from dataclasses import replace

import numpy as np
from schemes import BITS, FLOATS, INTEGER_SCALES, SCALES, Scheme

WIDER = {"ue4m3": ["f16", "bf16", "ue8m0", "f32"], "f16": ["bf16", "ue8m0", "f32"]}


def pick(rng, options):
    return options[rng.integers(len(options))]


def some_axes(rng, rank):
    """Half of the time none."""
    return [axis for axis in range(rank) if rng.random() < 0.6] if rng.random() < 0.5 else []


def draw_store(rng, value, rank):
    stores = ["native" if BITS[value] == 8 else "widened"]
    if rank:
        stores += ["packed_u32", "packed_bits" if 32 % BITS[value] else "packed_u32"]
        stores += {"e2m1": ["packed_native"] * 2, "q2s": ["packed_base3"]}.get(value, [])
    store = pick(rng, stores)
    packs_outer_axis = store.startswith("packed") and rng.random() < 0.35
    return store, -1 - int(rng.integers(rank)) if packs_outer_axis else -1


def draw_block(rng, rank):
    if rank == 0 or rng.random() < 0.2:
        return ()
    last = pick(rng, ["*", "*", 1, 2, 3, 4, 7, 16, 16, 20, 32, 32, 48, 64, 100, 128, 256])
    outer = int(rng.integers(rank)) if rng.random() < 0.4 else 0
    return (*(pick(rng, ["*", 1, 2, 3, 16, 32]) for _ in range(outer)), last)


def draw_scheme(rng, rank, value=None, mode=None):
    value = value or pick(rng, list(BITS))
    modes = {"e": ["symmetric"], "q": ["symmetric"] * 3 + ["zero_point", "offset"]}
    mode = mode or pick(rng, modes.get(value[0], ["lookup", "zero_point", "offset"]))
    scale = pick(rng, ["f32", "f16", "bf16"] if mode == "offset" else ["f32", *SCALES])
    block = draw_block(rng, rank)
    has_global = block and mode != "offset" and scale in WIDER and rng.random() < 0.5
    table = ()
    if mode == "lookup":
        entries = np.float32(rng.integers(-20, 21, 2 ** BITS[value]) / pick(rng, [16, 7, 0.5, 99]))
        entries[0] = entries[0] or 1
        table = tuple(np.sort(entries) if rng.random() < 0.5 else entries)
    store, axis = draw_store(rng, value, rank)
    global_scale = pick(rng, WIDER[scale]) if has_global else ""
    return Scheme(value, block, store, axis, scale, global_scale, mode, table)


def with_super_blocks(rng, scheme, chance):
    """A second level over its blocks, where its mode may have one."""
    if (
        rng.random() > chance
        or not scheme.block
        or (scheme.mode == "offset" and scheme.value[0] != "u")
    ):
        return scheme
    scales = INTEGER_SCALES[:3] if scheme.mode == "offset" else [*INTEGER_SCALES * 2, *WIDER]
    scale = pick(rng, scales)
    counts = [pick(rng, [1, 1, 1, 2, "*"]) for _ in scheme.block[1:]]
    counts.append(pick(rng, [1, 2, 3, 8, 8, 8, 16, "*"]))
    pairs = zip(scheme.block, counts, strict=True)
    outer = tuple("*" if "*" in pair else pair[0] * pair[1] for pair in pairs)
    above = pick(rng, WIDER.get(scale, ["f16", "f16", "bf16", "f32"]))
    return replace(scheme, scale=scale, global_scale=above, super_block=outer)


def draw_calibration(rng, scheme):
    choices = ["min_max"]
    if scheme.mode in ("symmetric", "lookup"):
        choices += ["min_max", "abs_mean", "ternary"]
        choices += ["mx_floor"] * 2 * (scheme.scale == "ue8m0" and not scheme.super_block)
    is_integer = scheme.mode == "symmetric" and scheme.value.startswith("q")
    has_global = scheme.global_scale and not scheme.super_block
    if is_integer and not has_global and not scheme.scale.startswith("u"):
        choices += ["signed_max"] * 2
    if scheme.block and scheme.mode != "zero_point":
        choices += ["search"] * 2

    return f"calibration = {pick(rng, choices)} scale_rounding = {pick(rng, ['up', 'nearest'])}"


def draw_rounding(rng):
    return f"rounding = {pick(rng, ['nearest_even', 'nearest_away', 'nearest_toward_zero'])}"


def draw_floats(rng, shape, element="f32"):
    """Values of any size, with ties, zeros and sometimes NaNs and infinities."""
    values = rng.standard_normal(shape)
    style = rng.random()
    if style < 0.3:
        values = np.round(values * pick(rng, [2, 8, 64])) / 4
    elif style < 0.5:
        values = values * 2.0 ** rng.integers(-20, 14, shape[:-1] + (1,) * bool(shape))
    elif style < 0.65:
        values = values * 2.0 ** pick(rng, [-149, -140, -126, -24, 15, 100, 126.5])
    if rng.random() < 0.3:
        values = np.where(rng.random(shape) < pick(rng, [0.5, 0.99]), values * 0, values)
    if rng.random() < 0.25:
        specials = rng.choice([np.nan, -np.nan, np.inf, -np.inf], shape)
        values = np.where(rng.random(shape) < 0.005, specials, values)
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(FLOATS[element])
