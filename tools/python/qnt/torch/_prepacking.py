"""Prepacking a model's weights, of which the compiled code then holds the one copy."""

from __future__ import annotations

import ctypes
import functools
import json
from collections.abc import Mapping
from itertools import compress
from typing import Any, NamedTuple

import torch

from .. import _native
from .._arrays import count_bytes, home_on
from .._functions import Kernel, export
from .._panels import describe_panels, describe_store, restore
from .._tensor import Held, QuantizedTensor, describe_storage
from ._deferred import Deferred, get_stored
from ._weight import QuantizedWeight


class Origin(NamedTuple):
    """Where a weight's rows are, in panels that may hold other weights' too."""

    fingerprint: int
    layout: str
    scheme: str
    rows: int
    first: int
    step: int


class DeviceMemory:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def take_back(
    weights: _native.Weights, origin: Origin, shape: Any, scheme: str, device: torch.device
) -> Held:
    """A weight's storage, from the prepacked weights."""
    home, whole, panels = home_on(device), (origin.rows, shape[1]), []
    for entry, (extents, element) in enumerate(
        describe_panels(whole, origin.scheme, origin.layout).parts
    ):
        address = home.launch(weights.find, origin.fingerprint, entry)
        size = count_bytes(extents, element)
        if home.chip:
            data = torch.as_tensor(DeviceMemory(address, size), device=device)
        else:
            data = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)
        panels.append(data.view(home.dtypes[element]).view(extents))
    rows = origin.first + origin.step * torch.arange(shape[0], device=device)
    by_rows = restore(Held(tuple(panels), whole, origin.scheme, origin.layout), rows)
    # Panels repeat a scale for each row that shares it.
    parts, height = [], min(describe_store(scheme).block[0], shape[0])
    for part, (name, extents, _) in zip(
        by_rows.parts, describe_storage(scheme, shape), strict=True
    ):
        if name != "codes" and part.ndim:
            part = home.copy(part[::height] if extents else part[0, 0])
        parts.append(part)
    return Held(tuple(parts), shape, scheme)


def get_value(tensor: torch.Tensor) -> Any:
    if not isinstance(tensor, QuantizedWeight):
        return tensor.detach()
    stored = get_stored(tensor.held)
    return QuantizedTensor(stored.parts, stored.shape, stored.scheme)


def prepack(
    kernel: Kernel, tensors: Mapping[str, torch.Tensor], device: torch.device
) -> _native.Weights:
    """After each step, its quantized weights that PyTorch hasn't used let go of their memory."""
    home, weights, origins = home_on(device), _native.Weights(), json.loads(kernel.native.origins)
    for step, taken in enumerate(kernel.native.describe_steps()):
        slots = list(compress(kernel.weights, taken))
        arguments = export(home, slots, [get_value(tensors[slot.name]) for slot in slots])
        home.launch(kernel.native.prepack, weights, step, arguments)
        arguments.clear()
        for name in (slot.name for slot in slots if slot.name in origins):
            held, origin = getattr(tensors[name], "held", None), Origin(*origins[name])
            if isinstance(held, Deferred) and can_take_back(held):
                held.hand_over(
                    functools.partial(take_back, weights, origin, held.shape, held.scheme, device)
                )
        release_free_memory(device)
    return weights


def release_free_memory(device: torch.device) -> None:
    """PyTorch and glibc would keep the pages of the weights that have just been freed."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
    elif trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def can_take_back(held: Held) -> bool:
    """Rows come back packed along K, and panels don't keep a NaN of e4m3."""
    store = describe_store(held.scheme)
    if store.is_e4m3:
        codes = get_stored(held).parts[0]
        return bool(codes.max() != 0x7F and codes.view(torch.uint8).max() != 0xFF)
    return store.unit[0] == 1
