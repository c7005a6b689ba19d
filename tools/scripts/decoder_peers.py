"""Runs llama.cpp and ik_llama.cpp on random models of a given shape."""

from __future__ import annotations

import json
import re
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from decoder_ir import Model

# ik_llama.cpp's ternary type: each row is an f32 scale, and then two bits a weight.
IQ2_BN: Any = 135
THREADS = 2


def add_q4_0(writer: Any, name: str, rows: int, width: int) -> None:
    blocks = np.random.default_rng(0).integers(0, 256, (rows, width // 32, 18), np.uint8)
    blocks[..., :2] = np.array([0.2 / width**0.5], np.float16).view(np.uint8)
    writer.add_tensor(name, blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)


def add_ternary(writer: Any, name: str, rows: int, width: int) -> None:
    lines = np.random.default_rng(0).integers(0, 256, (rows, 4 + width // 4), np.uint8)
    # The field 3 is no weight.
    lines &= ~((lines & 0xAA) >> 1)
    lines[:, :4] = np.array([1 / width**0.5], np.float32).view(np.uint8)
    writer.add_tensor(name, lines.view(np.int8), raw_shape=(rows, width), raw_dtype=IQ2_BN)


def write_model(model: Model, path: Path) -> None:
    """The head is a tensor of its own, since the peers don't repack an embedding."""
    writer = gguf.GGUFWriter(path, "bitnet-25" if model.is_bitnet else "llama")
    writer.add_context_length(16384)
    writer.add_embedding_length(model.hidden)
    writer.add_feed_forward_length(model.ffn)
    writer.add_block_count(model.layers)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.groups)
    writer.add_rope_dimension_count(model.head)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(model.vocabulary)
    writer.add_tokenizer_model("no_vocab")
    for name in ("token_embd", "output"):
        add_q4_0(writer, f"{name}.weight", model.vocabulary, model.hidden)
    writer.add_tensor("output_norm.weight", np.ones(model.hidden, np.float32))
    add_matrix = add_ternary if model.is_bitnet else add_q4_0
    for layer in range(model.layers):
        for name, shape in model.list_matrices().items():
            add_matrix(writer, f"blk.{layer}.{name}.weight", *shape)
        for name, size in model.list_norms().items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(size, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make_command(
    bench: Path, is_ik: bool, path: Path, context: int, tokens: int, is_prompt: bool, cache: str
) -> list[str]:
    """With flash attention and with repacked weights."""
    kind = {"f16": "f16", "int8": "q8_0"}[cache]
    flags = f"-t {THREADS} -r 1 -o json -ctk {kind} -ctv {kind} -fa {'1 -rtr 1' if is_ik else 'on'}"
    if is_prompt:
        flags += f" -p {tokens} -n 0"
    elif is_ik:
        flags += f" -p 0 -n 0 -gp {context},{tokens}"
    else:
        flags += f" -p 0 -n {tokens} -d {context}"
    return [str(bench), "-m", str(path), *flags.split()]


def measure(command: list[str]) -> float:
    """Tokens a second."""
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(json.loads(output[output.index("[\n") :])[-1]["avg_ts"])


def measure_limit(size: int) -> float:
    """Steps a second, if each only read so many bytes from DRAM."""
    text = subprocess.check_output(["quant-bench", "--suite=memory"], text=True)
    return float(re.findall(r"([\d.]+) GB/s", text)[0]) * 1e9 / size


def race(contenders: dict[str, Callable[[], float]], count: int) -> str:
    """They take turns. Gives the median speeds, and the first's ratio to each other."""
    rounds = [[run() for run in contenders.values()] for _ in range(count)]
    line = f"{statistics.median(speeds[0] for speeds in rounds):8.1f}"
    for place, name in list(enumerate(contenders))[1:]:
        ratio = statistics.median(speeds[0] / speeds[place] for speeds in rounds)
        line += (
            f"  {name} {statistics.median(speeds[place] for speeds in rounds):.1f} ({ratio:.2f}x)"
        )
    return line
