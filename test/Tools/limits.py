# REQUIRES: numpy
# UNSUPPORTED: asan
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s && rm -rf %t
"""Past a limit, tools refuse within 2 GiB of addresses, and leave earlier output alone."""

import json
import resource
import struct
import time
from pathlib import Path

from checkpoints import save
from commands import attempt

EARLIER = Path("out.mlir")


def run_capped(*command, cap=2 << 30):
    start = time.perf_counter()
    done = attempt(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap)))
    print(f"{time.perf_counter() - start:.2f} s {command[0]}: {done.stderr[:100].strip()}")
    return done


def refused(message, name, data, tool="quant-translate", **options):
    Path(name).write_bytes(data)
    EARLIER.write_text("earlier")
    source = "." if name == "config.json" else name
    output = [] if tool == "quant-run" else ["-o", EARLIER]
    done = run_capped(tool, source, *output, **options)
    assert done.returncode == 1 and message in done.stderr, done.stderr[:500]
    assert EARLIER.read_text() == "earlier"
    Path(name).unlink()
    assert not any(Path().glob("*.tmp"))


def with_header(text):
    return struct.pack("<Q", len(text)) + text


def with_shape(shape, size=0):
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}
    return with_header(json.dumps({"w": entry}).encode())


def with_tensors(count):
    member = b'"%x":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    return with_header(b"{%s}" % b",".join(member % index for index in range(count)))


JSON = [
    ("nests at most 64", b'{"a":' + b"[" * 1_000_000),
    ("objects and", b'{"a":[' + b'{"":0},' * 10_000_000),
    ("objects and", b'{"a":[' + b"0," * 40_000_000),
    ("bytes of JSON", b"{" + b" " * 100_000_000),
]
for message, text in JSON:
    refused(message, "w.safetensors", with_header(text))
    refused(message, "index.json", text)
save("model.safetensors", {})
for message, text in JSON:
    refused(message, "config.json", text)

for message, data in [
    ("truncated", struct.pack("<Q", 2**63) + b"{}"),
    ("truncated", with_shape([2**40], 2**42)),
    ("at most 32 axes", with_shape([1] * 33)),
    ("impossible", with_shape([2**62, 4])),
    ("impossible", with_shape([0, 2**40, 2**40])),
    ("at most 1048576 tensors", with_tensors(2**20 + 2)),
]:
    refused(message, "w.safetensors", data)

GGUF = b"GGUF\3\0\0\0"
for message, data in [
    ("at most 1048576 tensors", struct.pack("<QQ", 2**60, 0)),
    ("cut short", struct.pack("<QQ", 2**20, 0)),
    ("cut short", struct.pack("<QQQ", 0, 1, 2**63)),
    ("cut short", struct.pack("<QQQIIQ", 0, 1, 0, 9, 8, 2**62)),
    ("at most 32 axes", struct.pack("<QQQI", 1, 0, 0, 2**31)),
    ("past the end", struct.pack("<QQQIQIQ", 1, 0, 0, 1, 2**40, 0, 0)),
    ("corrupt", struct.pack("<QQQI", 0, 1, 0, 9) + struct.pack("<IQ", 9, 1) * 100_000),
]:
    refused(message, "w.gguf", GGUF + data)

for message, shape in [("truncated", b"2" * 12), ("impossible", b"9999999999," * 2)]:
    text = b"{'descr': '<f4', 'fortran_order': True, 'shape': (%s)}" % shape
    refused(message, "w.npy", b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text)

CONSTANT = b"""func.func @main() -> tensor<%sf32> {
  %%c = arith.constant dense<0.0> : tensor<%sf32>
  return %%c : tensor<%sf32>
}"""
for tool in ("quant-opt", "quant-run", "quant-compile", "quant-translate"):
    refused("nest at most 256", "m.mlir", b"module attributes {a = " + b"[" * 100_000, tool)
    refused("nest at most 256", "m.mlir", b"module {" * 100_000, tool)
    if tool != "quant-opt":
        refused("at most 32 axes", "m.mlir", CONSTANT % ((b"1x" * 33,) * 3), tool)
        refused("shape [2147483648,", "m.mlir", CONSTANT % ((b"2147483648x" * 2,) * 3), tool)

refused("out of memory", "w.safetensors", with_tensors(2**20), cap=600 << 20)

# What a large model has is far below the limits.
Path("w.safetensors").write_bytes(with_tensors(200_000))
assert run_capped("quant-translate", "w.safetensors", "-o", "copy.safetensors").returncode == 0
assert "200000 tensors" in run_capped("quant-translate", "copy.safetensors", "--list").stdout
