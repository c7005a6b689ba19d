"""Parts of plain and quantized tensors."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import torch

from .._tensor import QuantizedTensor, describe_storage

# An extent that any usual block and word divides.
PROBE = 2**12 * 3**2 * 5**2 * 7


class Share(NamedTuple):
    axis: int
    begin: int
    end: int


@functools.lru_cache(64)
def list_grains(scheme: str, axis: int) -> list[int | None]:
    """For each part of a matrix's storage, how far apart it can be cut. None if all share it."""
    extents = [
        shape[axis] if shape else 1 for _, shape, _ in describe_storage(scheme, (PROBE, PROBE))
    ]
    return [PROBE // math.gcd(PROBE, extent) if extent > 1 else None for extent in extents]


def find_grain(scheme: str | None, axis: int) -> int:
    return math.lcm(*filter(None, list_grains(scheme, axis))) if scheme else 1


def as_bits(part: torch.Tensor) -> torch.Tensor:
    """PyTorch can't join or copy all of its floats of 8 bits."""
    return part.view(torch.uint8) if part.itemsize == 1 else part


def take(tensor: Any, share: Share | None) -> Any:
    """A copy, so that the whole can go."""
    if share is None:
        return tensor
    axis, begin, end = share
    if not isinstance(tensor, QuantizedTensor):
        return tensor.narrow(axis, begin, end - begin).clone(memory_format=torch.contiguous_format)

    def resize(extent: int) -> tuple[int, ...]:
        return tuple(extent if index == axis else old for index, old in enumerate(tensor.shape))

    starts, ends = (describe_storage(tensor.scheme, resize(extent)) for extent in (begin, end))
    parts = [
        take(as_bits(part), Share(axis, first[axis], last[axis])).view(part.dtype)
        if grain
        else part
        for part, grain, (_, first, _), (_, last, _) in zip(
            tensor.storage, list_grains(tensor.scheme, axis), starts, ends, strict=True
        )
    ]
    return QuantizedTensor(parts, resize(end - begin), tensor.scheme)
