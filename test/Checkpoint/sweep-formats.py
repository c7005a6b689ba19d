# REQUIRES: numpy
# RUN: %python %s
"""A tensor of any scheme and shape comes back from each format, or is refused with a reason."""

import re
import tempfile

from cases import sweep
from checkpoints import dequantize, save
from commands import attempt
from draw import draw_floats, draw_scheme, pick, with_super_blocks
from numpy.testing import assert_array_equal
from schemes import BITS

NAMED = ["q8_0", "q4_0", "q4_1", "iq4_nl", "tq1_0", "tq2_0", "mxfp4", "nvfp4", "bitnet"]
NAMED += ["q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs", "q1_0", "q2_0"]
REASONS = {"burn": ["burn lacks"], "gguf": ["GGUF", "NVFP4 can't hold"]}


def draw_tensor(rng):
    shape = [pick(rng, [0, 1, 1, 2, 3, 3, 8, 17]) for _ in range(pick(rng, [1, 1, 1, 2, 3]))]
    shape.append(pick(rng, [0, 1, 7, 21, 32, 64, 100, 256, 256]))
    if rng.random() < 0.3:
        scheme = pick(rng, NAMED)
    elif rng.random() < 0.5:
        scheme = with_super_blocks(rng, draw_scheme(rng, len(shape)), 0.3)
    else:
        value = pick(rng, [name for name in BITS if name[0] != "u"])
        scheme = draw_scheme(rng, len(shape), value, "symmetric")
    source = draw_floats(rng, tuple(shape), pick(rng, ["f32", "f16", "bf16"]))
    # A tensor that would grow isn't quantized, and in f64 few small ones would.
    return source.astype("f8") if rng.random() < 0.5 else source, scheme


def check(rng):
    source, scheme = draw_tensor(rng)
    with tempfile.TemporaryDirectory() as folder:
        first = f"{folder}/first.safetensors"
        floats = save(f"{folder}/source.safetensors", {"w": source})
        done = attempt(
            "quant-translate", floats, f"--quantize={scheme}", "--allow-loss", "-o", first
        )
        if sizes := re.search(r"would grow from (\d+) to (\d+) bytes", done.stderr):
            assert done.returncode == 1 and source.nbytes == int(sizes[1]) < int(sizes[2])
            return check(rng)
        assert done.returncode == 0, f"{scheme} {source.shape}: {done.stderr}"
        expected = dequantize(first, folder=folder)["w"]
        for extension in ("burn", "gguf", pick(rng, ["mlir", "mlirbc", "safetensors"])):
            path = f"{folder}/w.{extension}"
            done = attempt("quant-translate", first, "-o", path)
            if done.returncode == 1 and any(r in done.stderr for r in REASONS.get(extension, [])):
                continue
            assert done.returncode == 0, f"{scheme} {source.shape}: {done.stderr}"
            flags = [
                f"--shape={'x'.join(map(str, source.shape))}",
                f"--scheme={scheme}",
                "--codes=stream",
            ]
            found = dequantize(path, *flags * (extension == "burn"), folder=folder)["w"]
            assert_array_equal(found, expected, f"{scheme} in {extension}", strict=True)


sweep(check, 30)
