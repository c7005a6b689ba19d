"""Packs one quantized layer, and checks what quant-translate makes of it."""

import ml_dtypes
import numpy as np
from checkpoints import dequantize, refused, save_model, translate
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
N, K = 24, 96
E4M3 = ml_dtypes.float8_e4m3fn
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def draw(shape, dtype="f4"):
    return RNG.uniform(0.5, 2, shape).astype(dtype)


def spread(scales, rows, columns):
    return np.kron(scales.astype("f4"), np.ones((rows, columns), "f4"))


def pack(codes, bits, dtype="u4"):
    """Along the last axis, lowest bits first."""
    count = 8 * np.dtype(dtype).itemsize // bits
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)])
    fields = padded.reshape(*codes.shape[:-1], -1, count) << (bits * np.arange(count))
    words = fields.sum(-1).astype(dtype)
    return words.view("i4") if dtype == "u4" else words


def pack_stream(codes, bits):
    """Along the last axis, with codes that cross words."""
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1)
    return pack(stream, 1)


def make(tensors, config):
    return save_model("model", {f"layer.{name}": a for name, a in tensors.items()}, config)


def check(tensors, config, expected, rtol=0):
    found = dequantize(make(tensors, config))
    assert list(found) == ["layer.weight"], list(found)
    assert_allclose(found["layer.weight"], expected.astype("f4"), rtol=rtol, strict=True)
    # What we write reads the same, with the config still beside it.
    translate("model", "-o", "model/ours.safetensors")
    assert_array_equal(dequantize("model/ours.safetensors")["layer.weight"], found["layer.weight"])


def check_refused(message, tensors, config):
    refused(message, make(tensors | {"bias": draw(N)}, config), "-o", "out.safetensors")
    assert "layer.weight" in translate("model", "--list").stdout
    assert list(dequantize("model", "--skip-unsupported")) == ["layer.bias"]
