# REQUIRES: numpy, gguf, python-package
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""What `qnt.save` writes, `qnt.load` gives back the same. All else is refused."""

import base64
import json
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import qnt
import safetensors.numpy
from gguf_files import write_model
from numpy.testing import assert_array_equal

FORMATS = {"safetensors", "gguf", "mlir", "mlirbc", "npy"}
MODULES = {"mlir", "mlirbc"}
NAMED = FORMATS - {"npy"}
W = np.random.default_rng(0).standard_normal((3, 64), "f4")


def assert_same(found, tensors):
    assert found.keys() == tensors.keys(), list(found)
    for name, tensor in tensors.items():
        if isinstance(tensor, qnt.QuantizedTensor):
            assert_array_equal(found[name].dequantize(), tensor.dequantize(), strict=True)
        else:
            assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape)
            assert found[name].tobytes() == tensor.tobytes()


def check(holders, tensors, metadata=None):
    """Just the formats in `holders` take it."""
    for extension in FORMATS:
        path = Path(f"w.{extension}")
        path.write_text("earlier")
        try:
            qnt.save(path, tensors, metadata)
        except qnt.Error as problem:
            assert extension not in holders, problem
            assert path.read_text() == "earlier"
            continue
        assert extension in holders, (extension, list(tensors), metadata)
        assert_same(qnt.load(path), tensors)
        added = {"format": "pt"} if extension == "safetensors" else {}
        assert qnt.load_metadata(path) == added | (metadata or {})


def typed(layout, *fields):
    return base64.b64encode(struct.pack(layout, *fields)).decode()


for holders, name in [
    (FORMATS, "w"),
    (NAMED, 'a\tb\n"\\\x1b é\x85{-#'),
    (NAMED - {"gguf"}, "a\0b"),
    (NAMED - {"gguf"}, "(" * 300),
    (NAMED - MODULES, ""),
    (NAMED - {"safetensors"}, "__metadata__"),
    (NAMED - {"safetensors"}, "\udcff"),
    (set(), "\ud800"),
    (set(), "\udcc3\udca9"),
]:
    check(holders, {name: W})
check(NAMED, {"a\tb": W, "a\\x09b": -W})
check(NAMED, {})

for holders, *dtypes in [
    (FORMATS, "f2", "f4", "f8", "i1", "i2", "i4", "i8"),
    (FORMATS - {"gguf"}, "u1", "u2", "u4", "u8"),
    (NAMED, ml_dtypes.bfloat16),
    (NAMED - {"gguf"}, bool, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu),
    (MODULES, ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e2m3fn),
    (set(), "c8"),
]:
    for dtype in dtypes:
        check(holders, {"w": np.abs(W).astype(dtype)})
check(set(), {"w": np.ma.masked_less(W, 0)})
for holders, *shapes in [
    (FORMATS, (), (0,), (2, 0, 3), (1, 1)),
    (FORMATS - {"gguf"}, (1,) * 5, (1,) * 32),
    (set(), (1,) * 33, (0, 2**30, 2**30)),
]:
    for shape in shapes:
        check(holders, {"w": np.ones(shape, "f4")})

for holders, metadata in [
    (NAMED, {"a\n\0é": "\t\0é", "empty": "", "format": "np", "gguf:n": typed("<IH", 2, 7)}),
    (NAMED - {"gguf"}, {"general.alignment": "32"}),
    (NAMED - {"gguf"}, {"gguf:general.alignment": typed("<II", 4, 64)}),
    (NAMED - {"gguf"}, {"gguf:split.count": typed("<IH", 2, 2)}),
    (NAMED - {"gguf"}, {"gguf:n": "text"}),
    (NAMED - {"gguf"}, {"gguf:n": typed("<IH", 4, 7)}),
    (NAMED - {"gguf"}, {"gguf:n": typed("<IQ", 4, 7)}),
    (NAMED - {"gguf"}, {"gguf:n": typed("<IQs", 8, 1, b"a")}),
    (NAMED - {"gguf"}, {"gguf:n": typed("<II", 4, 7), "n": "7"}),
    (NAMED - {"safetensors"}, {"qnt.format_version": "2"}),
    (NAMED - {"safetensors"}, {"qnt.tensor.w": "{}"}),
    (MODULES, {"key": "\udcff"}),
    ({"safetensors"}, {"": "text"}),
]:
    check(holders, {"w": W}, metadata)

# Tensors that would seem to belong together.
nvfp4, one = qnt.quantize(W, "nvfp4"), np.float32([2])
check(NAMED, {"w": nvfp4, "l.weight": nvfp4})
check(NAMED - {"safetensors"}, {"w": nvfp4, "w.codes": W})
check(NAMED - {"gguf"}, {"w": nvfp4, "w.scale": one})
check(NAMED - {"gguf"}, {"w": nvfp4, "w.weight": W})
check(NAMED - {"gguf"}, {"l.weight": W, "l.scale": one})
check(NAMED - {"gguf"}, {"l.weight": W.astype("i1"), "l.weight_scale": one})
# No reader takes the code -128 as one of q8s.
check(set(), {"w": qnt.QuantizedTensor([np.int8([[-128]]), np.float32([[1]])], (1, 1), "int8")})

qnt.save("w.burn", {"w": nvfp4})
assert_same(qnt.load("w.burn", scheme="nvfp4", shape=W.shape, codes="stream"), {"w": nvfp4})

write_model("model.gguf", "llama")
tensors = {
    n: qnt.quantize(t, "int4") if t.ndim > 1 else t for n, t in qnt.load("model.gguf").items()
}
qnt.save("q.gguf", tensors, qnt.load_metadata("model.gguf"))
file_type = gguf.GGUFReader("q.gguf").fields["general.file_type"].contents()
assert file_type == gguf.LlamaFileType.MOSTLY_Q4_0

# Safetensors' elements are aligned, in a file and through a pipe.
tensors = {"a": np.ones(3, "i1"), "b": qnt.quantize(W[:, :5], "int8"), "c": W.astype("f2")[:, :3]}
tensors |= {"d": W, "e": W[:0], "f": np.arange(3), "g": qnt.quantize(W[:1, :16], "nvfp4")}
qnt.save("mixed.safetensors", tensors)
assert_same(qnt.load("mixed.safetensors"), tensors)
data = Path("mixed.safetensors").read_bytes()
start = 8 + int.from_bytes(data[:8], "little")
header = json.loads(data[8:start])
for name, array in safetensors.numpy.load(data).items():
    assert (start + header[name]["data_offsets"][0]) % array.itemsize == 0, name
os.mkfifo("pipe.safetensors")
with ThreadPoolExecutor() as pool:
    piped = pool.submit(Path("pipe.safetensors").read_bytes)
    qnt.save("pipe.safetensors", tensors)
    assert piped.result() == data
