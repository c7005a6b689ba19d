"""Tokens a second and peak memory of a decoder that is split across the ranks of mpirun."""

from __future__ import annotations

import argparse
import re
import statistics
from pathlib import Path

import qnt.torch
import torch
from bench_published import measure


def read_memory(field: str) -> float:
    """Of this process, in MB."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 976.6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name, a folder or a GGUF file")
    parser.add_argument("--whole", action="store_true", help="don't split it")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    before = read_memory("VmRSS")
    model = qnt.torch.from_pretrained(
        options.model, activations="q8_0", split=not options.whole, progress=False
    )
    opened = read_memory("VmHWM") - before
    share = sum(
        qnt._tensor.count_storage_bytes(w.scheme, tuple(w.shape))
        if isinstance(w, qnt.torch.QuantizedWeight)
        else w.nbytes
        for w in model.parameters()
    )
    decoder = qnt.torch.compile_decoder(model, context=1024)
    speeds = [
        statistics.median(measure(decoder, *case) for _ in range(options.rounds))
        for case in ((128, False), (512, True))
    ]
    print(
        f"decoding {speeds[0]:.1f}, prompt {speeds[1]:.0f}; MB: weights {share / 1e6:.0f}, peak to "
        f"open {opened:.0f}, to compile {read_memory('VmHWM') - before:.0f}, "
        f"then {read_memory('VmRSS') - before:.0f}"
    )


if __name__ == "__main__":
    main()
