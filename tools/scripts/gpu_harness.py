"""Calls compiled modules on PyTorch's tensors, and times launches in CUDA graphs."""

from __future__ import annotations

import ctypes
import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence

import torch

# A launch takes its own number, so that it can rotate through copies of the weights.
Launch = Callable[[int], object]
ROTATED_BYTES = 256 << 20


def count_copies(size: int) -> int:
    return max(2, -(-ROTATED_BYTES // size))


class Library:
    """A module compiled to a shared library, with a context on PyTorch's stream."""

    def __init__(self, text: str) -> None:
        chip = "sm_{}{}".format(*torch.cuda.get_device_capability()).replace("sm_90", "sm_90a")
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/module.so"
            flags = ["--target=cuda", f"--chip={chip}", "--emit=shared", "-o", path]
            subprocess.run(["quant-compile", "-", *flags], input=text, text=True, check=True)
            self.library = ctypes.CDLL(path)
        self.library.qnt_context_create.restype = ctypes.c_void_p
        self.library.qnt_prepacked_create.restype = ctypes.c_void_p
        self.library.qnt_context_error.restype = ctypes.c_char_p
        self.context = ctypes.c_void_p(self.library.qnt_context_create())

    def call(self, name: str, *arguments: torch.Tensor | ctypes.c_void_p) -> None:
        self.library.qnt_context_set_stream(self.context, current_stream())
        if getattr(self.library, name)(self.context, *map(address, arguments)):
            sys.exit(f"error: {name}: {self.library.qnt_context_error(self.context).decode()}")


def address(buffer: torch.Tensor | ctypes.c_void_p) -> ctypes.c_void_p:
    return ctypes.c_void_p(buffer.data_ptr()) if isinstance(buffer, torch.Tensor) else buffer


def current_stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def race(
    contenders: Sequence[tuple[Launch, int]],
    rounds: int = 15,
    launches: int = 32,
    stream: torch.cuda.Stream | None = None,
) -> list[float]:
    """The median microseconds of a launch, given each contender and its count of copies."""
    graphs = []
    for launch, copies in contenders:
        launch(0)
        torch.cuda.synchronize()
        count = copies * -(-launches // copies)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream or torch.cuda.Stream()):
            graph.capture_begin(capture_error_mode="thread_local")
            for number in range(count):
                launch(number % copies)
            graph.capture_end()
        graphs.append((graph, count))
    samples: list[list[float]] = [[] for _ in graphs]
    for _, ((graph, count), times) in itertools.product(
        range(rounds), list(zip(graphs, samples, strict=True))
    ):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / count)
    return [statistics.median(times) for times in samples]


def measure_bandwidth() -> float:
    """In bytes a microsecond, of a kernel that only reads."""
    data = torch.rand(1 << 29, device="cuda")
    (microseconds,) = race([(lambda _: data.sum(), 1)], rounds=3)
    return float(4 * data.numel() / microseconds)


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def print_heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")
