# REQUIRES: numpy, gguf
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %S/Inputs
"""Quantizing, reports, and our own files."""

import json
import sys
import xml.dom.minidom
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy
from checkpoints import dequantize, load, refused, save, translate
from commands import run_tool
from numpy.testing import assert_array_equal
from programs import Text

RNG = np.random.default_rng(0)
W = RNG.standard_normal((12, 70), "f4")
ODD = 'a"b\\<&\n\x1b[2J é'
TENSORS = {"l.0.weight": W, "l.1.weight": W.astype("f2"), ODD: W, "l.0.bias": W, "norm.weight": W}
TENSORS |= {
    "row": W[0],
    "mask": W > 0,
    "ids": np.uint16([1, 65535]),
    "one": np.float32(2),
    "none": W[:0],
}
save("m.safetensors", TENSORS, {"note": "kept"})


def list_quantized(*flags):
    translate("m.safetensors", "--quantize=int8", "-o", "q.safetensors", *flags)
    return {name[:-6] for name in load("q.safetensors")[0] if name.endswith(".codes")}


assert list_quantized() == {"l.0.weight", "l.1.weight", ODD, "none"}
assert list_quantized("--include=^l", "--skip=*.1.*") == {"l.0.weight"}
listing = translate("q.safetensors", "--list").stdout
assert ["l.0.weight", "[12,", "70]", "qnt", "8.46", "int8"] in [
    line.split() for line in listing.split("\n")
]
assert "\x1b" not in listing

for preset in ("bitnet", "int8", "int4", "fp8", "nvfp4", "mxfp4", "mxfp6", "mxfp8", "nf4"):
    kind = f"!qnt.tensor<12x70xf32, #qnt.scheme<{preset}>>"
    searches = preset in ("int4", "nvfp4", "mxfp4", "mxfp6", "nf4")
    recipe = "calibration = search" * searches
    (expected,) = Text(
        f"""func.func @main(%w: tensor<12x70xf32>) -> tensor<12x70xf32> {{
          %q = qnt.quantize %w {recipe} : (tensor<12x70xf32>) -> {kind}
          %f = qnt.dequantize %q : ({kind}) -> tensor<12x70xf32>
          return %f : tensor<12x70xf32>
        }}""",
        [W],
        1,
    ).reference()
    done = translate(
        "m.safetensors", f"--quantize={preset}", "-o", "q.safetensors", "--report=json"
    )
    report = {tensor["name"]: tensor for tensor in json.loads(done.stdout)["tensors"]}
    assert np.isclose(report[ODD]["error"], np.linalg.norm(expected - W) / np.linalg.norm(W))
    assert_array_equal(dequantize("q.safetensors")[ODD], expected)
    stored = safetensors.numpy.load_file("q.safetensors")
    assert sum(a.nbytes for n, a in stored.items() if n.startswith(ODD)) == report[ODD]["bytes"]

# Other tensors and the metadata survive every format that can hold them.
for between in ("q.mlir", "q.mlirbc"):
    translate("q.safetensors", "-o", between)
    run_tool(
        "quant-run", between, "--entry=l.0.weight", "--output=codes.npy", "--output=scales.npy"
    )
    assert_array_equal(np.load("codes.npy"), stored["l.0.weight.codes"])
    translate(between, "-o", "back.safetensors")
    assert Path("back.safetensors").read_bytes() == Path("q.safetensors").read_bytes()
for name in ("row", "mask", "ids", "one", "norm.weight"):
    assert_array_equal(stored[name], TENSORS[name], strict=True)
assert load("q.safetensors")[1].items() >= {"note": "kept", "qnt.format_version": "2"}.items()
assert_array_equal(dequantize(Path(sys.argv[1], "v1.safetensors"))["w"], [[-6, 0.5, 3]])
save("newer.safetensors", {}, {"qnt.format_version": "3"})
refused("use a newer quant-mlir", "newer.safetensors", "--list")

# A request that would do nothing is a mistake.
for message, *flags in [
    ("--skip='l.2' matches no tensor", "--skip=l.1", "--skip=l.2"),
    ("--include='l.2' matches no float weight", "--include=l.1", "--include=l.2"),
    ("--include='bias' matches no float weight", "--include=bias"),
    ("nothing would be quantized", "--skip=."),
    ("nothing would be quantized", "--tensor=row"),
]:
    refused(message, "m.safetensors", "--quantize=int8", "-o", "x.mlir", *flags)
refused("add --dequantize", "q.safetensors", "--quantize=int8", "-o", "x.mlir")
assert list_quantized("--tensor=l.0.weight", "--skip=l.1") == {"l.0.weight"}

# A scale for each weight would make a tensor grow.
save("thin.safetensors", {"thin": W[..., None], "wide": W})
done = translate("thin.safetensors", "--quantize=int4", "-o", "q.safetensors")
assert "left 'thin' as it is: it would grow from 3360 to 5040 bytes" in done.stderr
assert sorted(load("q.safetensors")[0]) == ["thin", "wide.codes", "wide.scales"]
refused("would grow", "thin.safetensors", "--tensor=thin", "--quantize=int4", "-o", "x.mlir")

# Ruined weights are an error, and a lesser loss a warning.
outlier = np.ones((4, 32), "f4")
outlier[0, 0] = 2**24
for scheme, weights, message in [
    ("fp8", np.float32([[-np.inf, 1], [1, 2]]), "element 0 is infinite"),
    ("int8", np.float64([[1, 1e300] * 4]), "element 1 is infinite"),
    ("int4", np.full((1, 32), 1e7, "f4"), "1 of 1 blocks are too large"),
    ("nvfp4", outlier, "7 of 8 nonzero blocks become all zeros"),
]:
    save("wild.safetensors", {"tame": W, "wild": weights})
    arguments = ["wild.safetensors", f"--quantize={scheme}", "-o", "x.mlir", "--report=x.txt"]
    refused(f"error: tensor 'wild': {message}", *arguments)
    assert f"warning: tensor 'wild': {message}" in translate(*arguments, "--allow-loss").stderr
save("half.safetensors", {"half": outlier[:1]})
done = translate("half.safetensors", "--quantize=nvfp4", "-o", "x.mlir", "--report")
assert "warning: tensor 'half': 1 of 2 nonzero blocks" in done.stderr
save("outlier.safetensors", {ODD: outlier.astype(ml_dtypes.bfloat16)})
lossy = ["outlier.safetensors", "--quantize=nvfp4"]
assert translate(*lossy, "--report").stdout.split("\n")[1].endswith(" 7")
translate(*lossy, "--report=plot.svg")
assert "7 blocks lost" in xml.dom.minidom.parse("plot.svg").toxml()

# The checkpoint and the report appear together or not at all, and replace no input.
Path("config.json").write_text("{}")
refused("can't write 'none/r.txt'", "m.safetensors", "-o", "x.mlir", "--report=none/r.txt")
refused("can't write 'none/x.mlir'", "m.safetensors", "-o", "none/x.mlir", "--report=x.txt")
refused("is an input", "m.safetensors", "-o", "x.mlir", "--report=config.json")
Path("config.json").unlink()

# A .npy file takes the data alone.
translate("m.safetensors", "--tensor=ids", "-o", "other.npy")
assert_array_equal(np.load("other.npy"), TENSORS["ids"], strict=True)

header = b'{"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}'
assert len(header) == 54
Path("54.safetensors").write_bytes(
    (54).to_bytes(8, "little") + header + np.float32([1, 2]).tobytes()
)
assert_array_equal(dequantize("54.safetensors")["a"], [1, 2])
