"""Running CPU kernels on PyTorch's threads.

OpenMP's workers spin for a while after each of PyTorch's ops. Threads of our own would then share
their cores with them.
"""

from __future__ import annotations

import ctypes
import functools

import torch


@functools.cache
def find_openmp() -> int | None:
    """The address of the function that starts a parallel region, if PyTorch was built with one."""
    start = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return ctypes.cast(start, ctypes.c_void_p).value if start else None


def get_team() -> tuple[int, int] | None:
    address = find_openmp()
    return (address, torch.get_num_threads()) if address else None
