"""Loading and saving checkpoints."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import DTYPES, NUMPY, Array, NumPy, Shape, element_of, home_on, is_torch
from ._tensor import QuantizedTensor

# The types that MLIR's don't tell apart, as safetensors names them.
UNSIGNED = {f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)}
UNSIGNED |= {"BOOL": np.dtype(bool)}


class Entry(NamedTuple):
    """A tensor that hasn't been read yet."""

    checkpoint: _native.Checkpoint
    number: int
    name: str
    shape: Shape
    # Empty for a plain tensor.
    scheme: str
    format: str
    # Why it can't be read, if so.
    refusal: str

    def read(self, home: NumPy) -> Any:
        if self.refusal:
            raise _native.Error(self.refusal)
        arrays = [
            home.adopt(data.view(UNSIGNED.get(self.format, DTYPES[element])).reshape(shape))
            for data, shape, element in self.checkpoint.read_parts(self.number)
        ]
        return QuantizedTensor(arrays, self.shape, self.scheme) if self.scheme else arrays[0]


def list_entries(checkpoint: _native.Checkpoint) -> list[Entry]:
    return [Entry(checkpoint, i, *fields) for i, fields in enumerate(checkpoint.list_entries())]


def load(
    path: str | os.PathLike[str],
    *,
    device: Any = None,
    skip_unsupported: bool = False,
    scheme: str = "",
    shape: Sequence[int] = (),
    codes: str = "",
) -> dict[str, Any]:
    """Reads any file or folder that quant-translate does.

    Arrays are NumPy's, or with `device` PyTorch's. `scheme`, `shape` and `codes` are for burn's
    bytes, as the flags of those names are.
    """
    entries = list_entries(_native.open_checkpoint(os.fspath(path), scheme, shape, codes))
    for entry in entries:
        if entry.refusal and not skip_unsupported:
            raise _native.Error(f"{entry.refusal}\nskip_unsupported=True goes on without it")
        if entry.refusal:
            warnings.warn(f"skipped {entry.refusal}", stacklevel=2)
    home = NUMPY
    if device is not None:
        home = home_on(device)
    return {entry.name: entry.read(home) for entry in entries if not entry.refusal}


def load_metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    """In the form that `save` takes."""
    return dict(_native.open_checkpoint(os.fspath(path), "", (), "").list_metadata())


def to_host(array: Array) -> Array:
    return NUMPY.adopt(array.cpu() if is_torch(array) else array)


def check_text(text: object, what: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"expected {what} to be a str, but got {text!r}")
    # Of all surrogates, only those come back that `load` makes of bytes that aren't UTF-8.
    with contextlib.suppress(UnicodeEncodeError):
        if text.encode(errors="surrogateescape").decode(errors="surrogateescape") == text:
            return
    raise _native.Error(f"{what} has surrogates that no file holds: {text!r}; remove them")


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Any],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """The extension is the format, as for quant-translate. The file appears whole or not at all.

    Whatever `load` and `load_metadata` wouldn't give back the same is an error.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError("expected a path, and then a dictionary from names to tensors")
    items = list((metadata or {}).items())
    for key, value in items:
        check_text(key, "a key of the metadata")
        check_text(value, f"the metadata {key!r}")
    entries = []
    for name, tensor in tensors.items():
        check_text(name, "a tensor's name")
        if isinstance(tensor, np.ma.MaskedArray):
            raise _native.Error(f"tensor {name!r}: no file holds its mask; save the mask apart")
        if isinstance(tensor, QuantizedTensor):
            parts = [NUMPY.export(to_host(part)) for part in tensor.storage]
            entries.append((name, tensor.shape, tensor.scheme, "", "", parts))
        else:
            array = to_host(tensor)
            dtype = next(
                (key for key, kind in UNSIGNED.items() if kind.name == array.dtype.name), ""
            )
            entries.append(
                (name, array.shape, "", element_of(array.dtype), dtype, [NUMPY.export(array)])
            )
    _native.write(os.fspath(path), entries, items)
