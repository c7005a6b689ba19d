"""Matmuls that take each way of decoding and scaling on tensor cores."""

import numpy as np
from schemes import FP8, INT4, INT8, K_QUANTS, NVFP4, TERNARY, Scheme

TABLE = tuple(np.linspace(-3, 5, 16) ** 3 / 100)
MXFP4 = Scheme("e2m1", (32,), "packed_native", scale="ue8m0")
INT4_BY_128 = Scheme("q4f", (128,), scale="bf16")
FP8_BY_ROW = Scheme("e4m3", ("*",), "native")

# The activations' type or scheme, and the weights' scheme.
CASES = {
    "int4": ("bf16", INT4),
    "int4 f16": ("f16", Scheme("q4f", (128,), scale="f16")),
    "zero points": ("f16", Scheme("u4", (128,), scale="f16", mode="zero_point")),
    "offsets by row": ("bf16", Scheme("u2", ("*",), mode="offset")),
    "table": ("bf16", Scheme("u4", (64,), mode="lookup", table=TABLE)),
    "short table": ("f16", Scheme("u2", (48,), mode="lookup", table=TABLE[::4])),
    "mxfp4": ("bf16", MXFP4),
    "nvfp4": ("bf16", NVFP4),
    "nvfp4 f16": ("f16", NVFP4),
    "two levels": ("f16", Scheme("q8f", (16,), "native", -1, "f16", "f32")),
    "mxfp6": ("bf16", Scheme("e2m3", (32,), scale="ue8m0")),
    "fp8 weights": ("f16", FP8),
    "e5m2": ("bf16", Scheme("e5m2", (32,), "native", scale="bf16")),
    "int8 weights": ("bf16", INT8),
    "ternary": ("bf16", TERNARY),
    "ternary x int8": (INT8, TERNARY),
    "ternary blocks x int8": (INT8, Scheme("q2s", (256,), scale="f16")),
    "int4 x int8": (Scheme("q8s", (32,), "native"), INT4),
    "int8 x int8": (INT8, INT8),
    "fp8 x fp8": (FP8, FP8),
    "fp8 blocks": (Scheme("e4m3", (128,), "native"), Scheme("e4m3", (128, 128), "native")),
    "int4/128 x int8": (INT8, INT4_BY_128),
    "int4/128 x fp8": (Scheme("e4m3", (128,), "native"), INT4_BY_128),
    "ternary x fp8": (FP8_BY_ROW, TERNARY),
    "mxfp4 x fp8": (FP8_BY_ROW, MXFP4),
    "int4 x fp8": (FP8, INT4),
    "int4/64 x fp8 blocks": (Scheme("e4m3", (96,), "native"), Scheme("q4f", (64,))),
    "int4/128 x int8 blocks": (Scheme("q8s", (64,), "native"), INT4_BY_128),
    **{name: ("bf16", scheme) for name, scheme in K_QUANTS.items()},
    "q5_0 f16": ("f16", Scheme("q5f", (32,), "packed_bits", scale="f16")),
    "q6_k x int8": (INT8, K_QUANTS["q6_k"]),
    # These are split into terms of bf16.
    "mxfp4 x int8": (INT8, MXFP4),
    "table x int8": (
        Scheme("q8s", (32,), "native"),
        Scheme("u4", (64,), mode="lookup", table=TABLE),
    ),
    "int4 x f32": ("f32", INT4),
    "zero points x f32": ("f32", Scheme("u4", (128,), scale="f16", mode="zero_point")),
    "q4_k x f32": ("f32", K_QUANTS["q4_k"]),
    "nvfp4 x f32": ("f32", NVFP4),
    "ternary x f32": ("f32", TERNARY),
    "fp8 weights x f32": ("f32", FP8),
}

# Blackwell multiplies these by themselves.
SCALED = {"nvfp4": NVFP4, "mxfp4": MXFP4, "mxfp8": Scheme("e4m3", (32,), "native", scale="ue8m0")}
