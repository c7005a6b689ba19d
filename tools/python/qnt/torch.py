"""Quantized linear layers for PyTorch models."""

from __future__ import annotations

import re
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import torch

from . import _native
from ._arrays import home_of
from ._ops import multiply, quantize
from ._tensor import QuantizedTensor, describe_storage, spell_scheme

__all__ = ["QuantizedLinear", "linear", "quantize_"]

# By the id of the codes: the state of the storage, and the tensor that holds its repacked form.
_known: dict[int, tuple[Any, QuantizedTensor]] = {}


def _find_weight(
    storage: Sequence[torch.Tensor], shape: Sequence[int], scheme: str
) -> QuantizedTensor:
    key = id(storage[0])
    state = [scheme, *shape]
    for part in storage:
        state += (part.data_ptr(), 0 if part.is_inference() else part._version)
    known = _known.get(key)
    if known is None:
        weakref.finalize(storage[0], _known.pop, key, None)
    if known is None or known[0] != state:
        dtypes = home_of(storage[0]).dtypes
        elements = [element for _, _, element in describe_storage(scheme, tuple(shape))]
        parts = [part.detach().view(dtypes[e]) for part, e in zip(storage, elements, strict=True)]
        known = _known[key] = (state, QuantizedTensor(parts, shape, scheme))
    return known[1]


@torch.library.custom_op("qnt::linear", mutates_args=())
def linear(
    x: torch.Tensor,
    storage: Sequence[torch.Tensor],
    shape: Sequence[int],
    scheme: str,
    activations: str | None,
) -> torch.Tensor:
    """`x` times the transposed weights, which are given as the bits of their storage."""
    return multiply(x, _find_weight(storage, shape, scheme), True, activations).to(x.dtype)


@linear.register_fake
def _infer(
    x: torch.Tensor, storage: Any, shape: Sequence[int], scheme: str, activations: Any
) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], shape[0]))


@torch.library.custom_op("qnt::dequantize", mutates_args=())
def _dequantize(storage: Sequence[torch.Tensor], shape: Sequence[int], scheme: str) -> torch.Tensor:
    return _find_weight(storage, shape, scheme).dequantize()


@_dequantize.register_fake
def _infer_dequantized(storage: Any, shape: Sequence[int], scheme: str) -> torch.Tensor:
    return storage[0].new_empty(shape, dtype=torch.float32)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[1])
    ctx.shape, ctx.scheme = inputs[2:4]


def _differentiate(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    storage = list(ctx.saved_tensors)
    weight = _dequantize(storage, ctx.shape, ctx.scheme).to(gradient.dtype)
    return gradient @ weight, [None] * len(storage), None, None, None


linear.register_autograd(_differentiate, setup_context=_remember)


class QuantizedLinear(torch.nn.Module):
    """Its buffers hold integers, so that `model.half()` leaves them alone."""

    def __init__(
        self,
        weight: QuantizedTensor,
        bias: torch.nn.Parameter | None = None,
        activations: str | None = None,
    ) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.scheme = weight.scheme
        self.activations = activations and spell_scheme(activations, False)
        if not isinstance(weight.codes, torch.Tensor):
            weight = weight.to("cpu")
        self.names = [f"weight_{part[0]}" for part in describe_storage(self.scheme, weight.shape)]
        for name, part in zip(self.names, weight.storage, strict=True):
            self.register_buffer(name, part.view(getattr(torch, f"int{8 * part.itemsize}")))
        self.checksum = zlib.crc32(self.scheme.encode())
        self.register_buffer("weight_scheme", torch.tensor(self.checksum, device=weight.device))
        self.register_parameter("bias", bias)

    @property
    def weight(self) -> QuantizedTensor:
        storage = [self._buffers[name] for name in self.names]
        return _find_weight(storage, (self.out_features, self.in_features), self.scheme)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The dispatcher costs more than a small product, so plain inference goes around it.
        if (
            torch.compiler.is_compiling()
            or type(x) is not torch.Tensor
            or x.requires_grad
            or x.dtype == torch.float64
            or torch.jit.is_tracing()
        ):
            storage = [getattr(self, name) for name in self.names]
            shape = (self.out_features, self.in_features)
            y = linear(x, storage, shape, self.scheme, self.activations)
        else:
            y = multiply(x, self.weight, True, self.activations)
        bias = self._parameters["bias"]
        return y if bias is None else y + bias

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if int(state.get(prefix + "weight_scheme", self.checksum)) != self.checksum:
            raise _native.Error(
                f"'{prefix}weight' was saved with another scheme than {self.scheme}; "
                "call quantize_ with that one before loading"
            )
        # Tensors that were made in inference mode don't count their changes.
        key = id(self.weight_codes)
        if key in _known:
            _known[key] = (None, _known[key][1])
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, scheme={spell_scheme(self.scheme, True)}"


def quantize_(
    model: torch.nn.Module,
    scheme: str,
    *,
    activations: str | None = None,
    skip: str | None = None,
    **recipe: str,
) -> torch.nn.Module:
    """Swaps the model's linear layers for quantized ones, and returns it.

    Layers whose names match the regular expression `skip` stay, and so do those that their
    parent reads the weights of. `recipe` holds the options of `qnt.quantize`.
    """
    if isinstance(model, torch.nn.Linear):
        raise _native.Error("a layer can't swap itself; put it in a torch.nn.Sequential")
    swapped: dict[int, QuantizedLinear] = {}
    places = []
    for name, layer in model.named_modules(remove_duplicate=False):
        # GPT-2's Conv1D is a linear layer with transposed weights.
        is_transposed = type(layer).__name__ == "Conv1D"
        if not (type(layer) is torch.nn.Linear or is_transposed) or (
            skip and re.search(skip, name)
        ):
            continue
        path, _, attribute = name.rpartition(".")
        parent = model.get_submodule(path)
        if isinstance(parent, torch.nn.TransformerEncoderLayer):
            continue
        if id(layer) not in swapped:
            weight = layer.weight.detach()
            weight = quantize(weight.T if is_transposed else weight, scheme, **recipe)
            swapped[id(layer)] = QuantizedLinear(weight, layer.bias, activations)
        places.append((parent, attribute, layer))
    # Only now, so that an error leaves the model as it was.
    for parent, attribute, layer in places:
        setattr(parent, attribute, swapped[id(layer)].train(layer.training))
    return model
