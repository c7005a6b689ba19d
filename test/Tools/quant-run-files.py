# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""What quant-run converts, and what it refuses."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
from checkpoints import save
from commands import assert_refused, run_tool
from numpy.testing import assert_array_equal

Path("f.mlir").write_text("""
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> { return %x : tensor<2x3xf32> }
func.func @half(%x: tensor<2x3xbf16>) -> tensor<2x3xbf16> { return %x : tensor<2x3xbf16> }
!q = !qnt.tensor<?xf32, #qnt.scheme<bitnet>>
func.func @packed(%q: !q) -> (tensor<?xf32>, tensor<?xf32>) {
  %f = qnt.dequantize %q : (!q) -> tensor<?xf32>
  return %f, %f : tensor<?xf32>, tensor<?xf32>
}
""")
X = np.arange(6).reshape(2, 3) / 4


def run(source, *flags):
    run_tool("quant-run", "f.mlir", f"--input={source}", "--output=y.npy", *flags)
    return np.load("y.npy")


def refused(message, *arguments):
    assert_refused(message, "quant-run", *arguments)


def refused_input(message, source, *flags):
    refused(message, "f.mlir", f"--input={source}", "--output=y.npy", *flags)


for array in (X, X.astype(">f4"), np.asfortranarray(X, "f4"), np.asfortranarray(X, ">f8")):
    for version in [(1, 0), (2, 0), (3, 0)]:
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        assert_array_equal(run("x.npy"), X.astype("f4"), strict=True)
bits = X.astype(ml_dtypes.bfloat16).view("u2")
np.save("bits.npy", bits)
assert_array_equal(run("bits.npy", "--entry=half"), bits, strict=True)
assert_array_equal(run("x.npy", "--entry=half"), bits)

forms = {"a": X.astype("f4"), "b.c": X.astype("f2"), "d:e": X.astype(ml_dtypes.bfloat16)}
save("m.safetensors", forms | {"i": X.astype("i4")}, {"format": "pt"})
for name in forms:
    assert_array_equal(run(f"m.safetensors:{name}"), X)
refused_input("one of the file's 4 tensors after a ':', such as:\n  b.c", "m.safetensors:b.x")
refused_input("one of the file's 4 tensors", "m.safetensors")
refused_input("expected elements of f32, but found I32", "m.safetensors:i")

np.save("good.npy", X.astype("f4"))
for source, name in [("good.npy", ""), ("m.safetensors", ":i")]:
    whole, cut = Path(source).read_bytes(), "cut" + Path(source).suffix
    for length in (0, 3, 7, 9, 40, len(whole) - 1):
        Path(cut).write_bytes(whole[:length])
        refused_input("truncated", cut + name)

for array, message in [
    (X.T, "expected data of shape [2, 3], but found [3, 2]"),
    (X.ravel(), "expected data of shape [2, 3], but found [6]"),
    (X.astype("i8"), "expected elements of f32 (NumPy's float32), but found int64"),
    (X.astype("f2"), "but found float16"),
    (X.astype("c8"), "expected a dtype of floats or integers, but found '<c8'"),
    (np.zeros(2, "f4,i4"), "expected a .npy header with a plain dtype"),
]:
    np.save("bad.npy", array)
    refused_input(message, "bad.npy")
Path("bad.npy").write_bytes(Path("good.npy").read_bytes().replace(b"(2, 3)", b"(2L,3)"))
refused_input("expected a .npy header", "bad.npy")
refused_input("expected a .npy file", "f.mlir")
refused_input("can't read 'none.npy': No such file", "none.npy")
refused_input("expected --entry to be one of main, half, packed", "good.npy", "--entry=other")
refused_input("unknown CPU 'z80'", "good.npy", "--cpu=z80")
refused_input("unknown chip 'sm_1'", "good.npy", "--target=cuda", "--chip=sm_1")
refused_input("expected cpu, ", "good.npy", "--target=tpu")
refused_input("expected --threads of 1 or more", "good.npy", "--threads=0")
refused_input("expected 1 --output for @main, but got 2", "good.npy", "--output=z.npy")
refused("expected 1 --input for @main, but got 0", "f.mlir")
refused("can't read 'none.mlir'", "none.mlir")
os.environ["CUDA_VISIBLE_DEVICES"] = ""
refused_input("no GPU: expected an NVIDIA card", "good.npy", "--target=cuda")

np.save("codes.npy", np.uint32([0b110001]))
np.save("scale.npy", 2.0)
storage = ["f.mlir", "--entry=packed", "--input=codes.npy", "--input=scale.npy"]
done = run_tool("quant-run", *storage, "--shape=0=3")
assert "[2.000000e+00, 0.000000e+00, -2.000000e+00]" in done.stdout
refused("between 1 and 16; give the whole shape with --shape=0=EXTENT", *storage)
refused("expected codes of shape [2], but found [1]", *storage, "--shape=0=17")
outputs = ["--output=y.npy", "--output=none/z.npy"]
refused("can't write 'none/z.npy'", *storage, "--shape=0=3", *outputs)

Path("masks.mlir").write_text("""
func.func @main(%x: tensor<3xi1>) -> tensor<3xi1> {
  %ones = arith.constant dense<true> : tensor<3xi1>
  %y = arith.xori %x, %ones : tensor<3xi1>
  return %y : tensor<3xi1>
}
""")
masks = ["masks.mlir", "--input=mask.npy", "--output=y.npy"]
for target, dtype in [("cpu", bool), ("reference", bool), ("cpu", "i1")]:
    np.save("mask.npy", np.array([1, 0, 1], dtype))
    run_tool("quant-run", *masks, f"--target={target}")
    assert np.load("y.npy").dtype == bool and np.load("y.npy").tobytes() == b"\0\1\0"
np.save("mask.npy", np.int8([1, 2, 0]))
refused("(NumPy's bool), but element 1 is 2", *masks)
np.save("mask.npy", np.float32([1, 0, 0]))
refused("(NumPy's bool), but found float32", *masks)

timing = run_tool("quant-run", "f.mlir", "--input=good.npy", "--bench").stdout.splitlines()[-1]
assert json.loads(timing)["median_us"] > 0
