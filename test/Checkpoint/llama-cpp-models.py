# REQUIRES: numpy, gguf, llama-cpp
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""llama.cpp opens tiny random models in each type that we write, and computes with our values.

QNT_LLAMA_CPP is the folder of llama.cpp's programs.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from checkpoints import translate
from commands import run_tool
from gguf_files import read_types, write_model

PROGRAMS = Path(os.environ["QNT_LLAMA_CPP"])
TYPES = ["q8_0", "q4_0", "q4_1", "iq4_nl", "tq1_0", "tq2_0", "mxfp4", "nvfp4"]
TYPES += ["q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"]


def infer(path, architecture):
    """The logits, or BERT's embeddings."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-m", path, "-p", "a b a", "-t", "1", "--no-warmup", "--save-logits"]
        flags += ["--logits-output-dir", folder] + ["--embedding"] * (architecture == "bert")
        run_tool(PROGRAMS / "llama-debug", *flags, stdin=subprocess.DEVNULL, errors="replace")
        (result,) = (file for file in Path(folder).glob("*.bin") if "tokens" not in file.name)
        return np.fromfile(result, "f4")


for architecture, options, schemes in [
    ("llama", {"tied": True}, TYPES),
    ("qwen3moe", {"experts": True}, TYPES),
    ("bert", {"biases": True}, TYPES),
    # These differ in where a global scale applies.
    ("llama", {}, ["nvfp4"]),
    ("llama", {"biases": True}, ["nvfp4"]),
    ("llama", {"experts": True}, ["nvfp4"]),
    ("qwen2", {}, ["nvfp4"]),
    ("qwen3", {}, ["nvfp4"]),
]:
    write_model("floats.gguf", architecture, **options)
    run_tool(PROGRAMS / "llama-quantize", "--pure", "floats.gguf", "theirs.gguf", "Q8_0", "1")
    for scheme in schemes:
        translate("floats.gguf", f"--quantize={scheme}", "-o", "ours.gguf")
        assert scheme.upper() in read_types("ours.gguf").values()
        if scheme == "q8_0":
            assert read_types("ours.gguf") == read_types("theirs.gguf")
        translate("ours.gguf", "--dequantize", "-o", "same.gguf")
        found, right = infer("ours.gguf", architecture), infer("same.gguf", architecture)
        # ggml rounds activations to 8 bits for quantized weights.
        error = np.linalg.norm(found - right) / np.linalg.norm(right)
        assert error < 0.03, (architecture, options, scheme, error)
