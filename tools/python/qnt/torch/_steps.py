"""Calling a decoder's compiled step, on a CPU or on CUDA."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np
import torch

from .. import _native
from .._arrays import NUMPY, Array, count_bytes, home_on
from .._functions import Kernel, Slot
from .._tensor import describe_storage
from ._threads import get_team

# The ids, the starts and the lasts come before the caches.
INPUTS = 3
CACHE_ALIGNMENT = 256


def list_parts(slot: Slot) -> list[tuple[Any, str]]:
    if not slot.scheme:
        return [(slot.shape, slot.element)]
    return [part[1:] for part in describe_storage(slot.scheme, slot.shape)]


class CpuSteps:
    """Owns the weights and the caches."""

    def __init__(self, kernel: Kernel, weights: _native.Weights, device: torch.device) -> None:
        self.kernel, self.weights, self.device = kernel, weights, device
        self.home = home_on(device)
        self.shape: Any = kernel.results[0].shape
        slots = kernel.others[INPUTS:]
        parts = [part for slot in slots for part in list_parts(slot)]
        sizes = [count_bytes(*part) + -count_bytes(*part) % CACHE_ALIGNMENT for part in parts]
        self.state = self.allocate(sum(sizes))
        pieces = iter(
            piece[: count_bytes(shape, element)].view(self.home.dtypes[element]).view(shape)
            for piece, (shape, element) in zip(self.state.split(sizes), parts, strict=True)
        )
        self.caches = [
            kernel.native.bind(
                index, (slot.shape, *(self.home.export(next(pieces)) for _ in slot.parts))
            )
            for index, slot in enumerate(slots, INPUTS)
        ]

    def allocate(self, size: int) -> torch.Tensor:
        """Zeros, whose pages are taken as they are written."""
        return torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)

    def run(self, ids: Array, starts: list[int], lasts: list[int]) -> torch.Tensor:
        inputs = [NUMPY.export(ids), np.array(starts, np.int32), np.array(lasts, np.int32)]
        logits = np.empty(self.shape, np.float32)
        self.kernel.native.call(inputs + self.caches, self.weights, [logits], None, get_team())
        return torch.from_numpy(logits)

    def check(self) -> None:
        """Raises any error that is still to be reported."""


class CudaSteps(CpuSteps):
    """Single tokens replay one CUDA graph, whatever their positions."""

    def __init__(self, kernel: Kernel, weights: _native.Weights, device: torch.device) -> None:
        super().__init__(kernel, weights, device)
        batch = self.shape[0]
        # Each stream has a workspace and a record of errors, so all steps use this one.
        self.stream = torch.cuda.Stream(device)
        self.graph: Any = None
        with torch.inference_mode(False):
            self.token = torch.zeros((batch, 1), dtype=torch.int64, device=device)
            self.starts, self.lasts = torch.zeros((2, batch), dtype=torch.int32, device=device)
            self.logits = torch.empty(self.shape, device=device, dtype=torch.float32)
        # What `starts` and `lasts` hold on the device.
        self.known: Any = None

    def allocate(self, size: int) -> torch.Tensor:
        return torch.zeros(size, dtype=torch.uint8, device=self.device)

    def launch(self, ids: torch.Tensor) -> None:
        inputs = [self.home.export(tensor) for tensor in (ids, self.starts, self.lasts)]
        self.home.launch(self.kernel.native.call, inputs + self.caches, self.weights, [self.logits])

    def run_token(self) -> None:
        if self.graph is None:
            # This loads the kernels and grows the workspace, which a graph can't.
            self.launch(self.token)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.launch(self.token)
                self.starts += 1
            self.graph = graph
        self.graph.replay()

    def run(self, ids: Array, starts: list[int], lasts: list[int]) -> torch.Tensor:
        caller, ids = torch.cuda.current_stream(self.device), torch.as_tensor(ids)
        self.stream.wait_stream(caller)
        with torch.cuda.stream(self.stream):
            known, self.known = self.known, None
            if known != (starts, lasts):
                self.starts.copy_(torch.tensor(starts, dtype=torch.int32), non_blocking=True)
                self.lasts.copy_(torch.tensor(lasts, dtype=torch.int32), non_blocking=True)
            if ids.shape[1] == 1:
                self.token.copy_(ids, non_blocking=True)
                self.run_token()
                self.known = ([start + 1 for start in starts], lasts)
            else:
                self.launch(ids.to(self.device))
        caller.wait_stream(self.stream)
        return self.logits.clone()

    def check(self) -> None:
        with torch.cuda.stream(self.stream):
            self.home.launch(_native.check)
