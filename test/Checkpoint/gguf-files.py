# REQUIRES: numpy, gguf
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""GGUF files, against the `gguf` package."""

import json
import struct
from pathlib import Path

import gguf
import numpy as np
from checkpoints import dequantize, refused, save, translate
from gguf_files import Type, read
from gguf_files import write as write_tensors
from numpy.testing import assert_array_equal

RNG = np.random.default_rng(0)
SHAPE = (2, 3, 512)
# Where each block has scales of f16.
HALVES = {"Q8_0": [0], "Q4_0": [0], "Q4_1": [0, 2], "IQ4_NL": [0], "Q4_K": [0, 2], "Q6_K": [208]}
HALVES |= {
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q5_K": [0, 2],
    "IQ4_XS": [0],
}


def draw(kind):
    """Random blocks with finite scales, or else what the package quantizes."""
    if kind.name not in [*HALVES, "NVFP4"]:
        return gguf.quantize(RNG.standard_normal(SHAPE, "f4"), kind)
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = RNG.integers(0, 256, (np.prod(SHAPE) // elements, size), "u1")
    if kind == Type.NVFP4:
        blocks[:, :4] //= 2
    for at in HALVES.get(kind.name, []):
        blocks[:, at : at + 2] = RNG.standard_normal((len(blocks), 1)).astype("f2").view("u1")
    return blocks.reshape(*SHAPE[:-1], -1)


def write(path, tensors, **options):
    writer = gguf.GGUFWriter(None, "llama", **options)
    writer.add_array("words", ["a", "é"])
    writer.add_float32("epsilon", 0.5)
    if not options:
        writer.add_custom_alignment(64)
    return write_tensors(path, tensors, writer)


def decode(tensors):
    return {name: gguf.dequantize(*tensor) for name, tensor in tensors.items()}


def assert_same(actual, expected):
    assert sorted(actual) == sorted(expected), list(actual)
    for name, array in expected.items():
        assert_array_equal(actual[name].astype("f4"), array, name)


names = ["F32", "F16", "BF16", "TQ1_0", "TQ2_0", "MXFP4", "NVFP4", *HALVES]
tensors = {name: (draw(Type[name]), Type[name]) for name in names}
expected = decode(tensors)
assert_same(dequantize(write("all.gguf", tensors)), expected)

# Tensors and metadata pass through, also by way of other formats.
translate("all.gguf", "-o", "copy.gguf")
assert_same(decode(read("copy.gguf")), expected)
for between in ("all.safetensors", "all.mlir", "all.mlirbc"):
    translate("all.gguf", "-o", between)
    translate(between, "-o", "back.gguf")
    back = read("back.gguf")
    assert_same(decode(back), expected)
    for name in HALVES:
        assert back[name][0].tobytes() == tensors[name][0].tobytes(), name
    fields = gguf.GGUFReader("back.gguf").fields
    assert (fields["words"].contents(), fields["epsilon"].contents()) == (["a", "é"], 0.5)

# In memory, each takes the bits that it has in the file.
report = json.loads(translate("all.gguf", "--report=json").stdout)["tensors"]
for tensor in report:
    assert tensor["bytes"] <= tensors[tensor["name"]][0].nbytes, tensor

write("split.gguf", tensors, split_max_tensors=7)
assert_same(dequantize("split-00002-of-00003.gguf"), expected)
Path("split-00003-of-00003.gguf").unlink()
refused("the shard 'split-00003-of-00003.gguf' is missing", "split-00001-of-00003.gguf", "--list")

# A `.scale` multiplies a weight of any type, as a whole or expert by expert.
for factors in ([-0.3], [0.3, 0.3], [0.3, 7]):
    factors = np.float32(factors)
    scaled = {f"{name}.weight": tensor for name, tensor in tensors.items()}
    scaled |= {f"{name}.scale": factors for name in tensors}
    found = dequantize(write("scaled.gguf", scaled))
    assert sorted(found) == sorted(f"{name}.weight" for name in tensors)
    for name, array in expected.items():
        right = array * factors[:, None, None]
        # An offset may cancel most of a product, but not its rounding.
        bound = 3e-7 * np.abs(right).max(-1, keepdims=True)
        assert (np.abs(found[f"{name}.weight"] - right) <= bound).all(), (name, factors)
    translate("scaled.gguf", "-o", "copy.gguf")
    assert_same(decode(read("copy.gguf")), decode(read("scaled.gguf")))
    translate("scaled.gguf", "-o", "scaled.safetensors")
    assert_same(dequantize("scaled.safetensors"), found)
    translate("scaled.safetensors", "--skip-unsupported", "-o", "back.gguf")
    back = dequantize("back.gguf")
    assert_same(back, {name: found[name] for name in back})
    assert ({"NVFP4.weight", "TQ2_0.weight"} <= back.keys()) == (len(set(factors)) == 1)
translate("scaled.gguf", "--tensor=F16.weight", "--quantize=q8_0", "-o", "q.gguf")
assert list(read("q.gguf")) == ["F16.weight"]
np.testing.assert_allclose(decode(read("q.gguf"))["F16.weight"], found["F16.weight"], atol=0.2)

# Any other tensor that would change a weight gets it refused.
for other, array, message in [
    ("l.scale", np.ones(3, "f4"), "expected 'l.scale' to hold one scale, or one for each expert"),
    ("l.scale", np.ones(1, "i4"), "expected 'l.scale' to be floats"),
    ("l.weight_scale", np.ones(1, "f4"), "'l.weight_scale' may change its values"),
    ("l.weight.absmax", np.ones(1, "f4"), "'l.weight.absmax' may change its values"),
]:
    write("other.gguf", {"l.weight": tensors["Q4_0"], other: array, "kept": tensors["F32"]})
    refused(f"tensor 'l.weight': {message}", "other.gguf", "-o", "x.mlir")
    assert list(dequantize("other.gguf", "--skip-unsupported")) == ["kept"]
apart = {"l.weight": expected["F32"], "l.input_scale": np.float32([2]), "l.bias": np.float32([2])}
apart |= {"ffn_gate_inp.weight": expected["F32"][0], "ffn_gate_inp.scale": np.full(512, 2, "f4")}
assert_same(dequantize(write("apart.gguf", apart)), apart)
writer = gguf.GGUFWriter(None, "llama")
writer.add_array("prism.hadamard.weight_names", ["l.weight"])
write_tensors("rotated.gguf", apart, writer)
refused("tensor 'l.weight': prism.hadamard.weight_names says", "rotated.gguf", "-o", "x.mlir")
twice = Path(write("twice.gguf", {"one": tensors["F32"], "two": tensors["F32"]}))
twice.write_bytes(twice.read_bytes().replace(b"two", b"one", 1))
refused("tensor 'one' is here twice", twice, "--list")

# The package decodes what we quantize just as we do.
weights = RNG.standard_normal((8, 512), "f4")
UP = "blk.0.ffn_up"
write("f32.gguf", {f"{UP}.weight": weights, "odd.weight": weights[:, :20].copy()})
for scheme in (
    "q8_0",
    "int4",
    "Q4_1",
    "q5_0",
    "q5_1",
    *(f"q{bits}_k" for bits in range(2, 7)),
    "iq4_nl",
    "iq4_xs",
    "tq1_0",
    "tq2_0",
    "mxfp4",
    "nvfp4",
):
    done = translate("f32.gguf", f"--quantize={scheme}", "-o", "q.gguf")
    assert "left 'odd.weight' as it is" in done.stderr
    translate("f32.gguf", f"--quantize={scheme}", "-o", "q.safetensors")
    ours, theirs = dequantize("q.safetensors")[f"{UP}.weight"], decode(read("q.gguf"))
    assert_array_equal(dequantize("q.gguf")[f"{UP}.weight"], ours)
    theirs = theirs[f"{UP}.weight"] * theirs.get(f"{UP}.scale", 1)
    np.testing.assert_allclose(theirs, ours, rtol=2e-7)
    assert read("q.gguf")[f"{UP}.weight"][1].name == scheme.upper().replace("INT4", "Q4_0")
    assert np.linalg.norm(ours - weights) < 0.6 * np.linalg.norm(weights)
refused("GGUF has no type for nf4", "f32.gguf", "--quantize=nf4", "-o", "q.gguf")

write("other.gguf", {"book": (np.zeros((1, 50), "u1"), Type.IQ1_S), "plain": tensors["F32"]})
refused("'book': no scheme holds the codebook of the GGUF type IQ1_S", "other.gguf", "-o", "x.mlir")
refused("IQ1_S", "other.gguf", "--dequantize", "-o", "x.gguf")
assert list(dequantize("other.gguf", "--skip-unsupported")) == ["plain"]

books = [kind for kind in Type if kind.name[:3] in ("IQ1", "IQ2", "IQ3")]
books = {k.name: (RNG.integers(0, 256, (3, gguf.GGML_QUANT_SIZES[k][1]), "u1"), k) for k in books}
write("books.gguf", books | {f"{UP}.weight": weights})
translate("books.gguf", "--quantize=q8_0", "-o", "copy.gguf", "--report")
for name, (data, kind) in books.items():
    assert (
        read("copy.gguf")[name][1] == kind
        and read("copy.gguf")[name][0].tobytes() == data.tobytes()
    )
write("books.gguf", {"l.weight": books["IQ2_S"], "l.scale": np.float32([2])})
refused("it also has 'l.scale'", "books.gguf", "-o", "copy.gguf")

# The package decodes neither Q1_0 nor Q2_0, and may not know them.
for number, bits, length, values in (41, 1, 128, [-1, 1]), (42, 2, 64, [-1, 0, 1, 2]):
    blocks = RNG.integers(0, 256, (4, 18), "u1")
    blocks[:, :2] = RNG.standard_normal((4, 1)).astype("f2").view("u1")
    fields = blocks[:, 2:, None] >> np.arange(0, 8, bits) & len(values) - 1
    wanted = np.float32(values)[fields.reshape(4, length)] * blocks[:, :2].view("f2")
    header = struct.pack("<4sIQQQsIQQIQ", b"GGUF", 3, 1, 0, 1, b"w", 2, length, 4, number, 0)
    Path("low.gguf").write_bytes(header.ljust(96, b"\0") + blocks.tobytes())
    assert_array_equal(dequantize("low.gguf")["w"], wanted)
    translate("low.gguf", "-o", "low.safetensors")
    translate("low.safetensors", "-o", "low2.gguf")
    assert blocks.tobytes() in Path("low2.gguf").read_bytes()

write("three.gguf", {"w": (np.full((1, 66), 0x3F, "u1"), Type.TQ2_0)})
refused("tensor 'w': row 0 has the code 3", "three.gguf", "-o", "x.mlir")

# The package lacks I2_S.
header = b"GGUF" + struct.pack("<IQQQsIQIQ", 3, 1, 0, 1, b"w", 1, 128, 36, 0)
data = b"\x92" * 32 + struct.pack("<f28x", 0.5)
Path("i2s.gguf").write_bytes(header.ljust(64, b"\0") + data)
assert_array_equal(dequantize("i2s.gguf")["w"], np.repeat([0.5, 0, -0.5, 0.5], 32))
translate("i2s.gguf", "-o", "i2s.safetensors")
translate("i2s.safetensors", "-o", "i2s-back.gguf")
assert Path("i2s-back.gguf").read_bytes().endswith(data)
header = b"GGUF" + struct.pack("<IQQQ8sI3QIQ", 3, 2, 0, 8, b"w.weight", 3, 64, 1, 2, 36, 0)
header += struct.pack("<Q7sIQIQ", 7, b"w.scale", 1, 2, 0, 64)
Path("i2s.gguf").write_bytes(header.ljust(128, b"\0") + data + struct.pack("<2f", 2, 6))
assert_array_equal(dequantize("i2s.gguf")["w.weight"].ravel(), np.repeat([1, 0, -3, 3], 32))
save("rows.safetensors", {"w": weights.reshape(-1, 8)[:48].reshape(16, 24)})
for output in ("rows.gguf", "rows.mlir"):
    translate("rows.safetensors", "--quantize=bitnet", "-o", output)
assert_array_equal(dequantize("rows.gguf")["w"], dequantize("rows.mlir")["w"])

whole = Path("copy.gguf").read_bytes()
for length in (0, 3, 10, 30, 100, 400, len(whole) - 40):
    Path("cut.gguf").write_bytes(whole[:length])
    refused("truncated", "cut.gguf", "--list")
