"""Quantized weights in a `state_dict`.

Each is one plain tensor of bytes under the weight's own key, so any file format holds it. The bytes
are a line of JSON with the scheme, and then the storage. Their shape is [rows, length, 1], which no
matrix has: a loader that doesn't know them fails, where a missing key would leave random weights.
"""

from __future__ import annotations

import json
import warnings
import zlib
from typing import Any

import torch

from .. import _native
from .._arrays import count_bytes, home_of
from .._tensor import QuantizedTensor, describe_storage
from ._deferred import get_stored
from ._read_only import freeze
from ._weight import QuantizedWeight

# Each storage tensor starts at a multiple of so many bytes.
ALIGNMENT = 8


def is_encoded(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.uint8 and value.ndim == 3


def encode(weight: QuantizedWeight) -> torch.Tensor:
    stored = get_stored(weight.held)
    header = {
        "scheme": stored.scheme,
        "shape": stored.shape,
        "activations": weight.activations,
        "transposed": weight.is_transposed,
    }
    line = torch.frombuffer(bytearray(f"{json.dumps(header)}\n".encode()), dtype=torch.uint8)
    pieces = []
    for part in (line.to(weight.device), *stored.parts):
        pieces.append(part.reshape(-1).view(torch.uint8))
        pieces.append(pieces[0].new_zeros(-part.nbytes % ALIGNMENT))
    # transformers sizes the bias of a tied layer by the first extent.
    rows = weight.shape[0]
    pieces.append(pieces[0].new_zeros(-sum(map(len, pieces)) % rows))
    return torch.cat(pieces).reshape(rows, -1, 1)


def read_line(encoded: torch.Tensor) -> bytes:
    line: bytes = encoded.reshape(-1)[: 1 << 16].cpu().numpy().tobytes().partition(b"\n")[0]
    return line


def decode(encoded: torch.Tensor, dtype: torch.dtype, name: str) -> QuantizedWeight:
    data = encoded.detach().reshape(-1).clone()
    dtypes = home_of(data).dtypes
    try:
        line = read_line(data)
        header, end, storage = json.loads(line), len(line) + 1, []
        for _, extents, element in describe_storage(header["scheme"], tuple(header["shape"])):
            start = end + -end % ALIGNMENT
            end = start + count_bytes(extents, element)
            storage.append(data[start:end].view(dtypes[element]).reshape(extents))
        tensor = QuantizedTensor(storage, header["shape"], header["scheme"])
        activations, is_transposed = header["activations"], header["transposed"]
    except (ValueError, LookupError, TypeError, RuntimeError) as error:
        raise _native.Error(f"'{name}' is no quantized weight, or is damaged: {error}") from error
    return QuantizedWeight.of(tensor, dtype, activations, is_transposed)


def refuse_scheme(key: str, weight: QuantizedWeight) -> _native.Error:
    return _native.Error(
        f"'{key}' was saved with another scheme than {weight.scheme}; "
        "call quantize_ with that one before loading"
    )


def take_buffers(state: dict[str, Any], key: str, weight: QuantizedWeight) -> QuantizedWeight:
    """Version 0.1 saved the bits of each storage tensor, and a checksum of the scheme."""
    shape, scheme = weight.held.shape, weight.scheme
    checksum = zlib.crc32(scheme.encode())
    if int(state.pop(f"{key}_scheme", checksum)) != checksum:
        raise refuse_scheme(key, weight)
    dtypes = home_of(state[f"{key}_codes"]).dtypes
    storage = [
        state.pop(f"{key}_{name}").view(dtypes[element])
        for name, _, element in describe_storage(scheme, shape)
    ]
    tensor = QuantizedTensor(storage, shape, scheme)
    return QuantizedWeight.of(tensor, weight.dtype, weight.activations, weight.is_transposed)


def list_weights(module: torch.nn.Module) -> list[tuple[str, QuantizedWeight]]:
    return [item for item in module._parameters.items() if isinstance(item[1], QuantizedWeight)]


def after_saving(module: torch.nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name, weight in list_weights(module):
        # With keep_vars, the caller wants the parameter itself.
        if state.get(prefix + name, weight) is not weight:
            state[prefix + name] = freeze(encode(weight))


def before_loading(module: torch.nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, weight in list_weights(module):
        key = prefix + name
        saved: Any = state.get(key)
        if f"{key}_codes" in state:
            state[key] = take_buffers(state, key, weight)
        elif is_encoded(saved):
            state[key] = loaded = decode(saved, weight.dtype, key)
            if loaded.scheme != weight.scheme:
                raise refuse_scheme(key, weight)
        elif type(saved) in (torch.Tensor, torch.nn.Parameter) and saved.shape == weight.shape:
            # The saved model left this layer in floats. Layers that are tied stay so.
            warnings.warn(f"'{key}' was saved as floats, and is no longer quantized", stacklevel=2)
            if not hasattr(weight, "successor"):
                weight.successor = torch.nn.Parameter(weight.dequantize())
            module._parameters[name] = weight.successor


def add_hooks(module: torch.nn.Module) -> None:
    if after_saving not in module._state_dict_hooks.values():
        module._register_state_dict_hook(after_saving)
        module._register_load_state_dict_pre_hook(before_loading, with_module=True)
