"""Tokens a second of whole decoders, beside llama.cpp and ik_llama.cpp."""

from __future__ import annotations

import argparse
import functools
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import decoder_peers
import numpy as np
import qnt
from decoder_ir import MODELS, Decoder
from model_ir import Value

STEPS = 64


@dataclass(frozen=True)
class Case:
    model: str
    is_prompt: bool
    length: int
    cache: str = "f16"

    def __str__(self) -> str:
        return (
            f"{self.model} {'prompt' if self.is_prompt else 'context'} {self.length} {self.cache}"
        )


def list_cases() -> list[Case]:
    cases = []
    for name, model in MODELS.items():
        cases += [Case(name, False, 128), Case(name, True, 512)]
        if not model.is_bitnet:
            cases += [Case(name, False, 2048), Case(name, False, 8192, "int8")]
            cases += [Case(name, True, 4096)]
    return cases


@functools.cache
def draw_weight(shape: tuple[int, ...], scheme: str) -> Any:
    floats = np.random.default_rng(0).standard_normal(shape, np.float32) / shape[-1] ** 0.5
    return qnt.quantize(floats, scheme) if scheme else np.ones(shape, np.float32)


def draw_cache(value: Value) -> Any:
    floats = np.random.default_rng(1).standard_normal(np.array(value.shape), np.float32)
    return qnt.quantize(floats, value.scheme) if value.scheme else floats.astype(np.float16)


class Ours:
    """One function serves prompts and single tokens."""

    def __init__(self, case: Case, cpu: str) -> None:
        self.case, self.model = case, MODELS[case.model]
        capacity = case.length + STEPS
        decoder = Decoder(self.model, capacity, case.cache)
        start = time.perf_counter()
        function = qnt.compile(decoder.text, cpu=cpu)
        self.compile_seconds = time.perf_counter() - start
        weights = [draw_weight(value.shape, value.scheme) for value in decoder.weights]
        angles = np.arange(capacity * self.model.head, dtype=np.float32).reshape(capacity, -1)
        caches = [draw_cache(value) for value in decoder.inputs[4:]]
        self.function = function.prepack(*weights).bind(np.cos(angles), np.sin(angles), *caches)
        # What a step in the middle of the run reads.
        self.bytes = sum(w.nbytes for w in weights)
        self.bytes += sum(c.nbytes for c in caches) * (case.length + STEPS // 2) // capacity

    def append(self, count: int, position: int) -> None:
        ids = np.arange(position, position + count, dtype=np.int32)
        logits = self.function(ids, np.array(position, np.int32))[0]
        if not np.isfinite(logits[0, 0]):
            raise SystemExit(f"{self.case}: the logits aren't finite")

    def measure(self) -> float:
        length = self.case.length
        calls = [(length, 0)] if self.case.is_prompt else [(1, length + n) for n in range(STEPS)]
        self.append(min(calls[0][0], 512), calls[0][1])
        start = time.perf_counter()
        for call in calls:
            self.append(*call)
        return sum(count for count, _ in calls) / (time.perf_counter() - start)


def race(case: Case, options: argparse.Namespace, folder: Path) -> str:
    ours = Ours(case, options.cpu)
    contenders: dict[str, Callable[[], float]] = {"ours": ours.measure}
    if not case.is_prompt:
        contenders["DRAM"] = functools.partial(decoder_peers.measure_limit, ours.bytes)
    peers = {"llama.cpp": None if ours.model.is_bitnet else options.llama, "ik": options.ik}
    for name, bench in peers.items():
        path = folder / f"{case.model}.gguf"
        if bench and not path.exists():
            decoder_peers.write_model(ours.model, path)
        if bench:
            tokens = case.length if case.is_prompt else STEPS
            arguments = (bench, name == "ik", path, case.length, tokens, case.is_prompt, case.cache)
            command = decoder_peers.make_command(*arguments)
            contenders[name] = functools.partial(decoder_peers.measure, command)
    speeds = decoder_peers.race(contenders, options.rounds)
    return f"{case!s:34} {speeds}  compiled in {ours.compile_seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, help="llama.cpp's llama-bench")
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's llama-bench")
    parser.add_argument("--cpu", default="native", help="build the peers for the same")
    parser.add_argument("--case", default="", help="a regular expression for the cases to run")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender gets")
    options = parser.parse_args()
    qnt.set_threads(decoder_peers.THREADS)
    with tempfile.TemporaryDirectory() as folder:
        for case in list_cases():
            if re.search(options.case, str(case)):
                print(race(case, options, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
