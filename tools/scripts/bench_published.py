"""Published models through `compile_decoder` and `torch.compile`, beside their usual runners."""

from __future__ import annotations

import argparse
import copy
import functools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import decoder_peers
import qnt.torch
import torch
import transformers

STEPS = 64
LONGEST = 2048
EXAMPLE = Path(__file__).resolve().parents[2] / "docs" / "examples" / "generate.c"
# It runs in a process of its own, which has imported only what a user's would.
FIRST_TOKEN = """
import sys, time, qnt.torch, torch, transformers
start = time.perf_counter()
model = qnt.torch.from_pretrained(sys.argv[1], *sys.argv[2:], activations="q8_0", progress=False)
qnt.torch.compile_decoder(model)(torch.arange(16)[None])
print(time.perf_counter() - start)
"""


def measure(decoder: Any, length: int, is_prompt: bool) -> float:
    """Decoding includes choosing each token, which the peers leave out."""
    ids = torch.randint(1000, (1, length))
    decoder.reset()
    decoder(ids)
    decoder.reset(0 if is_prompt else length)
    start = time.perf_counter()
    if is_prompt:
        decoder(ids)
    else:
        decoder.generate(ids[:, :1], STEPS - 1, stop=())
    return (length if is_prompt else STEPS) / (time.perf_counter() - start)


def measure_peak(command: list[str]) -> float:
    """The resident memory of a program, in MB. A child of this one would start as large as it."""
    script = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    return int(subprocess.check_output([sys.executable, "-c", script, *command])) * 1024 / 1e6


def compare_memory(decoder: Any, path: Path, llama: Path | None) -> str:
    with tempfile.TemporaryDirectory() as out:
        decoder.save(out)
        flags = f"-O2 -I{out} -L{out} -ldecoder -Wl,-rpath,{out} -o {out}/generate".split()
        subprocess.run([os.environ.get("CC", "cc"), EXAMPLE, *flags], check=True)
        command = [f"{out}/generate", f"{out}/decoder.prepacked", str(STEPS), *["7"] * LONGEST]
        line = f"{measure_peak(command):8.1f}"
    if llama:
        command = decoder_peers.make_command(llama, False, path, LONGEST, STEPS, False, "f16")
        # With the file mapped, it holds the weights that it repacks twice.
        least = min(measure_peak([*command, "--load-mode", mode]) for mode in ("mmap", "none"))
        line += f"  llama.cpp {least:.1f}"
    return line


def race_decoder(path: Path, options: argparse.Namespace) -> None:
    model = qnt.torch.from_pretrained(path, activations="q8_0", progress=False)
    decoder, config = qnt.torch.compile_decoder(model, LONGEST + STEPS), model.config
    # A token reads only the experts that it has chosen.
    used = getattr(config, "num_experts_per_tok", 1) / getattr(config, "num_local_experts", 1)
    weights = sum(w.nbytes * (used if w.ndim == 3 else 1) for w in qnt.load(path).values())
    per_token = 4 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    for length, is_prompt in ((128, False), (LONGEST, False), (512, True)):
        contenders: dict[str, Callable[[], float]] = {}
        contenders["ours"] = functools.partial(measure, decoder, length, is_prompt)
        if not is_prompt:
            size = int(weights) + per_token * (length + STEPS // 2)
            contenders["DRAM"] = functools.partial(decoder_peers.measure_limit, size)
        for name, bench in (("llama.cpp", options.llama), ("ik", options.ik)):
            if bench:
                case = (length, length if is_prompt else STEPS, is_prompt, "f16")
                command = decoder_peers.make_command(bench, name == "ik", path, *case)
                contenders[name] = functools.partial(decoder_peers.measure, command)
        title = f"{path.name} {'prompt' if is_prompt else 'context'} {length}"
        print(f"{title:40} {decoder_peers.race(contenders, options.rounds)}", flush=True)
    print(
        f"{path.name + ' in C, MB':40} {compare_memory(decoder, path, options.llama)}", flush=True
    )


def time_first_token(*arguments: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", FIRST_TOKEN, *arguments]
        environment = os.environ | {"QNT_CACHE_DIR": cache}
        first, again = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
    print(
        f"{Path(arguments[0]).name}: a token in {first:.1f} s, and from the cache in {again:.1f} s"
    )


def race_encoder(name: str, rounds: int) -> None:
    floats = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    codes = qnt.torch.quantize_(copy.deepcopy(floats), "int8", activations="int8")
    models = {"ours": torch.compile(codes, backend="qnt", dynamic=False)}
    models |= {"inductor": torch.compile(floats, dynamic=False), "eager": floats}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def run(model: Any, inputs: Any) -> float:
        """Sentences a second."""
        model(**inputs)
        start, calls = time.perf_counter(), 0
        while time.perf_counter() - start < 0.5:
            model(**inputs)
            calls += 1
        return calls * len(inputs.input_ids) / (time.perf_counter() - start)

    for batch, tokens in ((1, 32), (1, 128), (16, 128)):
        texts = [(__doc__ or "") * 20] * batch
        inputs = tokenizer(texts, truncation=True, max_length=tokens, return_tensors="pt")
        pair = (model(**inputs).last_hidden_state.mean(1) for model in (models["ours"], floats))
        cosine = torch.cosine_similarity(*pair).min()
        speeds = decoder_peers.race(
            {n: functools.partial(run, m, inputs) for n, m in models.items()}, rounds
        )
        print(
            f"{f'{Path(name).name} {batch} x {tokens}':40} {speeds}  cosine {cosine:.4f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path, nargs="*", help="models for us and for the peers")
    parser.add_argument("--llama", type=Path, help="llama.cpp's llama-bench")
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's llama-bench")
    parser.add_argument("--name", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="to start")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--case", default="", help="a pattern for: decoder, start, encoder")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender gets")
    options = parser.parse_args()
    torch.set_num_threads(decoder_peers.THREADS)
    torch.set_grad_enabled(False)
    if re.search(options.case, "decoder"):
        for path in options.gguf:
            race_decoder(path, options)
    if re.search(options.case, "start"):
        for arguments in ([options.name, "int4"], *([str(path)] for path in options.gguf)):
            time_first_token(*arguments)
    if re.search(options.case, "encoder"):
        race_encoder(options.encoder, options.rounds)


if __name__ == "__main__":
    main()
