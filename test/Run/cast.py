# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""Casts between all float types, against ml_dtypes. QNT_EVERY_F32=1 adds all 2^32 inputs."""

import os

import ml_dtypes
import numpy as np
from cases import run_cases, targets
from compare import assert_same_bits
from programs import Program
from schemes import FLOATS

E8M0 = ml_dtypes.float8_e8m0fnu
NANS = {"f16": 0x7E00, "bf16": 0x7FC0, "f32": 0x7FC00000, "f64": 0x7FF8 << 48}
NANS |= {"f8E5M2": 0x7E, "f8E4M3FN": 0x7F, "f8E8M0FNU": 0xFF}
np.seterr(all="ignore")


def every_value(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype(1).itemsize}").view(dtype)


def narrow(values, name):
    """ml_dtypes' cast of f32, but for what docs/numerics.md defines otherwise."""
    dtype = FLOATS[name]
    largest = float(ml_dtypes.finfo(dtype).max)
    if dtype is E8M0:
        clamped = np.clip(values, 2.0**-127, largest)
        nearest = clamped.astype(dtype)
        # Upward, from its nearest. It takes every subnormal above 2^-127 to 2^-126.
        result = (nearest.view("u1") + (nearest.astype(values.dtype) < clamped)).view(dtype)
    else:
        result = (np.clip(values, -largest, largest) if dtype(1).itemsize == 1 else values).astype(
            dtype
        )
    result.view(f"u{result.itemsize}")[np.isnan(values)] = NANS.get(name, 0)
    return result


def cast_to_all(values, flags, names=FLOATS):
    program = Program()
    source = program.argument(values)
    return program.returns(*(program.cast(source, name) for name in names)).run(*flags)


def find_midpoints():
    """Of every type under 32 bits, as f32, with the values themselves and the overflow's edge."""
    points = [np.float32([0, np.inf, np.nan])]
    for dtype in FLOATS.values():
        if dtype(1).itemsize <= 2:
            values = np.unique(np.abs(every_value(dtype).astype(np.float64)))
            values = values[np.isfinite(values)]
            values = np.append(values, 2 * values[-1] - values[-2])
            points += [np.float32(values), np.float32((values[1:] + values[:-1]) / 2)]
    points = np.concatenate(points)
    return np.concatenate([points, -points])


def case_every_narrow_input(flags):
    for dtype in FLOATS.values():
        if dtype(1).itemsize <= 2:
            values = every_value(dtype)
            expected = [narrow(values.astype(np.float32), name) for name in FLOATS]
            assert_same_bits(cast_to_all(values, flags), expected, dtype)


def neighbors(points):
    return np.concatenate([np.nextafter(points, -np.inf), points, np.nextafter(points, np.inf)])


def case_neighbors_of_midpoints(flags):
    values = neighbors(find_midpoints())
    assert_same_bits(cast_to_all(values, flags), [narrow(values, name) for name in FLOATS])


def case_f64_rounds_once(flags):
    """A neighbor in f64 rounds as the one in f32 does. ml_dtypes would round twice."""
    points = find_midpoints()
    points = points[np.isfinite(points)]
    values = np.append(neighbors(np.float64(points)), [1e300, -1e-300, np.inf, -np.nan])
    stand_ins = np.append(neighbors(points), np.float32([3.4028235e38, -1e-45, np.inf, np.nan]))
    expected = [narrow(values if name in ("f32", "f64") else stand_ins, name) for name in FLOATS]
    assert_same_bits(cast_to_all(values, flags), expected)


run_cases(globals())

if "QNT_EVERY_F32" in os.environ:
    names = [name for name in FLOATS if name not in ("f32", "f64")]
    for first in range(0, 2**32, 2**25):
        values = (np.arange(2**25, dtype=np.uint32) + first).view(np.float32)
        expected = [narrow(values, name) for name in names]
        for flags in targets():
            if "--target=reference" not in flags:
                assert_same_bits(cast_to_all(values, flags, names), expected, flags)
    print("every f32 agrees")
