"""Matmuls that take each way of decoding and scaling on tensor cores."""

import numpy as np
from schemes import FP8, INT4, INT8, NVFP4, TERNARY, Scheme

TABLE = tuple(np.linspace(-3, 5, 16) ** 3 / 100)

# The activations' type or scheme, and the weights' scheme.
CASES = {
    "int4": ("bf16", INT4),
    "int4 f16": ("f16", Scheme("q4f", (128,), scale="f16")),
    "zero points": ("f16", Scheme("u4", (128,), scale="f16", mode="zero_point")),
    "offsets by row": ("bf16", Scheme("u2", ("*",), mode="offset")),
    "table": ("bf16", Scheme("u4", (64,), mode="lookup", table=TABLE)),
    "short table": ("f16", Scheme("u2", (48,), mode="lookup", table=TABLE[::4])),
    "mxfp4": ("bf16", Scheme("e2m1", (32,), "packed_native", scale="ue8m0")),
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
}
