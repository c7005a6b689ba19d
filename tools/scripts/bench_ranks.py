"""Tokens a second and peak memory of a decoder, whole and split across ranks on this machine."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import qnt.torch
import torch
from bench_published import measure

COLUMNS = ("Ranks", "Decoding", "Prompt 512", "MB of weights", "Peak to open", "Peak to compile")


def read_memory(field: str) -> float:
    """Of this process, in MB."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def run_rank(name: str, split: bool) -> list[float]:
    """Peaks are beyond what importing PyTorch and the model's class takes."""
    torch.manual_seed(0)
    before = read_memory("VmRSS")
    model = qnt.torch.from_pretrained(name, activations="q8_0", split=split, progress=False)
    opened = read_memory("VmHWM") - before
    decoder = qnt.torch.compile_decoder(model, context=1024)
    compiled = read_memory("VmHWM") - before
    speeds = [
        float(np.median([measure(decoder, *case) for _ in range(3)]))
        for case in ((128, False), (512, True))
    ]
    return [*speeds, decoder._steps.weights.nbytes / 1e6, opened, compiled]


def launch(options: argparse.Namespace, ranks: int) -> list[float]:
    """The greatest of the ranks' figures."""
    command = [sys.executable, __file__, options.model, f"--ranks={ranks}", "--is-rank"]
    if ranks > 1:
        command = [options.mpirun, "-bind-to", "core", "-n", str(ranks), *command]
    lines = re.findall(r"\[[\d., ]+\]", subprocess.check_output(command, text=True))
    return list(np.max(list(map(json.loads, lines)), axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name, a folder or a GGUF file")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mpirun", default="mpirun")
    parser.add_argument("--is-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.is_rank:
        print(json.dumps(run_rank(options.model, options.ranks > 1)))
        return
    counts = (1, options.ranks)
    rounds = [[launch(options, ranks) for ranks in counts] for _ in range(options.rounds)]
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for ranks, figures in zip(counts, np.median(rounds, axis=0), strict=True):
        print(f"| {ranks} | {' | '.join(f'{figure:.0f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
