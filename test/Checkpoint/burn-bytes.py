# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""burn's QuantizedBytes: codes, scales and any global scale, with nothing between."""

from pathlib import Path

import ml_dtypes
import numpy as np
from checkpoints import dequantize, refused, save, translate
from numpy.testing import assert_array_equal
from schemes import BITS, Scheme

RNG = np.random.default_rng(0)


def pack(codes, bits):
    count = 32 // bits
    padded = np.pad(codes % 2**bits, [(0, 0), (0, -codes.shape[1] % count)])
    return (padded.reshape(-1, count) << bits * np.arange(count)).sum(1).astype("u4").tobytes()


def read(data, shape, scheme, *flags):
    Path("w.burn").write_bytes(data)
    return dequantize("w.burn", f"--shape={shape}", f"--scheme={scheme}", *flags)["w"]


scheme = Scheme("q8s", (4,), "native", scale="ue4m3", global_scale="f32")
data = (
    bytes(range(8))
    + np.array([1, 2], ml_dtypes.float8_e4m3fn).tobytes()
    + np.float32(0.5).tobytes()
)
assert len(data) == 14
assert_array_equal(read(data, "8", scheme), np.arange(8) * np.repeat([0.5, 1], 4))

for value in ("q2s", "q4s", "q8s"):
    scheme, bits = Scheme(value, ("*",), scale="f16"), BITS[value]
    codes, scales = RNG.integers(-1, 2, (5, 9)), RNG.uniform(1, 2, (5, 1)).astype("f2")
    stream = pack(codes.reshape(1, -1), bits)
    for form in (pack(codes, bits), codes.astype("i1").tobytes(), stream):
        assert_array_equal(read(form + scales.tobytes(), "5x9", scheme), codes * scales)
    translate("w.burn", "--shape=5x9", f"--scheme={scheme}", "-o", "copy.burn")
    assert Path("copy.burn").read_bytes() == stream + scales.tobytes()

# Here both packed forms have one size.
codes = RNG.integers(-7, 8, (2, 7))
assert_array_equal(
    read(pack(codes, 4) + np.float32(1).tobytes(), "2x7", "q4s", "--codes=lines"), codes
)
flags = ["w.burn", "--shape=2x7", "--scheme=q4s"]
refused("choose with --codes=stream or --codes=lines", *flags, "--list")
stream = pack(codes.reshape(1, -1), 4) + np.float32(1).tobytes()
assert_array_equal(read(stream, "2x7", "q4s", "--codes=stream"), codes)
refused("--codes", *flags, "--dequantize", "-o", "w.npy")
# Words along the first axis have the size of bytes, but not their order.
Path("w.burn").write_bytes(bytes(range(8)) + np.float32(1).tobytes())
down = Scheme("q8s", axis=-2)
refused("--codes=stream or --codes=bytes", "w.burn", "--shape=4x2", f"--scheme={down}", "--list")
# No flag is needed where the layouts agree, or where only one holds valid codes.
assert_array_equal(read(pack(codes[:1], 4) + stream[-4:], "1x7", "q4s"), codes[:1])
assert_array_equal(read(b"\x21\x43\0\0" + stream[-4:], "4", "q4s"), [1, 2, 3, 4])
assert_array_equal(read(bytes(8) + stream[-4:], "2x7", "q4s"), np.zeros((2, 7)))
refused(
    "expected 16 bytes for this shape and scheme, but found 12",
    "w.burn",
    "--shape=3x7",
    "--scheme=q4s",
    "--list",
)
refused("give their --shape and --scheme", "w.burn", "--list")

save("two.safetensors", {name: RNG.standard_normal((6, 20), "f4") for name in "ab"})
for scheme in ("nvfp4", "fp8", Scheme("q2s", (2, 8)), Scheme("q2s", (2, 8), axis=-2)):
    for output in ("b.burn", "b.mlir"):
        translate("two.safetensors", "--tensor=b", f"--quantize={scheme}", "-o", output)
    found = dequantize("b.burn", "--shape=6x20", f"--scheme={scheme}")["b"]
    assert_array_equal(found, dequantize("b.mlir")["b"])
refused("choose it with --tensor", "two.safetensors", "--quantize=int8", "-o", "x.burn")
refused("burn lacks nf4", "two.safetensors", "--quantize=nf4", "-o", "x.burn")
