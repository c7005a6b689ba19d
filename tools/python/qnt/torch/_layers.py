"""Giving a model's linear layers quantized weights."""

from __future__ import annotations

import itertools
import re
import warnings
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import _native
from .._arrays import home_of
from .._ops import quantize_and_check
from .._tensor import QuantizedTensor, count_storage_bytes, describe_storage, spell_scheme
from ._feedback import quantize_for_inputs
from ._progress import show_progress
from ._samples import gather
from ._schemes import is_conv1d, is_linear
from ._state import add_hooks
from ._weight import QuantizedWeight


class QuantizedLinear(nn.Linear):
    """An `nn.Linear` with a `QuantizedWeight`, which spares each call PyTorch's dispatch."""

    def __init__(
        self,
        weight: QuantizedTensor,
        bias: nn.Parameter | None = None,
        activations: str | None = None,
    ) -> None:
        nn.Module.__init__(self)
        dtype = torch.float32 if bias is None else bias.dtype
        quantized = QuantizedWeight.of(weight, dtype, activations)
        self.out_features, self.in_features = weight.shape
        self.weight = nn.Parameter(quantized, requires_grad=False)
        self.register_parameter("bias", bias)
        add_hooks(self)

    @property
    def scheme(self) -> str:
        return str(self.weight.scheme)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # A parametrization takes its tensor out of `_parameters`.
        parameters = self._parameters
        weight = parameters.get("weight")
        if (
            type(input) is torch.Tensor
            and type(weight) is QuantizedWeight
            and not weight.is_transposed
            and "bias" in parameters
        ):
            return weight.project(input, parameters["bias"])
        return nn.functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        weight = self._parameters.get("weight")
        if not isinstance(weight, QuantizedWeight):
            return str(super().extra_repr())
        return f"{super().extra_repr()}, scheme={spell_scheme(weight.scheme, True)}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Version 0.1 pickled the bits of the storage as buffers.
        if "weight_codes" in self._buffers:
            shape, dtypes = (self.out_features, self.in_features), home_of(self.weight_codes).dtypes
            storage = [
                self._buffers[f"weight_{name}"].view(dtypes[element])
                for name, _, element in describe_storage(state["scheme"], shape)
            ]
            weight = QuantizedTensor(storage, shape, state["scheme"])
            QuantizedLinear.__init__(self, weight, self.bias, state["activations"])
            self.training = state["training"]


class Holder(NamedTuple):
    """A module that has a certain parameter. Tied weights have several."""

    path: str
    module: nn.Module
    attribute: str


def find_holders(model: nn.Module) -> dict[int, list[Holder]]:
    """By the id of each parameter."""
    holders: dict[int, list[Holder]] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        for attribute, parameter in module._parameters.items():
            if parameter is not None:
                holders.setdefault(id(parameter), []).append(Holder(path, module, attribute))
    return holders


def install(weight: QuantizedWeight, holders: list[Holder]) -> None:
    """The modules stay the same objects, so their hooks and their other attributes do too."""
    parameter = nn.Parameter(weight, requires_grad=False)
    for _, module, attribute in holders:
        setattr(module, attribute, parameter)
        add_hooks(module)
        if type(module) is nn.Linear:
            module.__class__ = QuantizedLinear


def find_obstacle(
    layer: nn.Module, holders: list[Holder], schemes: dict[int, str], may_be_empty: bool
) -> str:
    """Why a linear layer must stay as it is. Empty if it needn't."""
    weight = layer._parameters.get("weight")
    if weight is None:
        return "its weight is computed, as by a parametrization"
    if type(weight) is not nn.Parameter or weight.ndim != 2 or not weight.is_floating_point():
        return "its weight is no plain matrix of floats"
    if weight.itemsize < 2 or (weight.is_meta and not may_be_empty) or not weight.numel():
        return "its weight has no values of 16 bits or more"
    if any(getattr(holder.module, "max_norm", None) is not None for holder in holders):
        return "it is tied to an embedding that rescales its weight"
    shape = tuple(weight.shape)[:: -1 if is_conv1d(layer) else 1]
    if count_storage_bytes(schemes[id(weight)], shape) > weight.nbytes:
        return "it would grow"
    return ""


def choose_layers(
    model: nn.Module, schemes: dict[int, str], skip: str | None, may_be_empty: bool = False
) -> tuple[list[tuple[str, nn.Module, list[Holder]]], list[str]]:
    """Gives one layer for each weight to quantize, and a line about each layer that is left.

    With `may_be_empty`, weights on the meta device count as well.
    """
    holders, left, has_matched = find_holders(model), [], False
    chosen: dict[int, tuple[str, nn.Module, list[Holder]]] = {}
    for path, layer in model.named_modules(remove_duplicate=False):
        if not is_linear(layer):
            continue
        weight = layer._parameters.get("weight")
        tied = holders.get(id(weight), [Holder(path, layer, "weight")])
        skipped = [holder.path for holder in tied if skip and re.search(skip, holder.path)]
        has_matched |= bool(skipped)
        if path in skipped or isinstance(weight, QuantizedWeight):
            continue
        if skipped:
            left.append(f"'{path}': it is tied to '{skipped[0]}', which is skipped")
        elif obstacle := find_obstacle(layer, tied, schemes, may_be_empty):
            left.append(f"'{path}': {obstacle}")
        else:
            chosen.setdefault(id(weight), (path, layer, tied))
    if skip and not has_matched:
        raise _native.Error(f"skip={skip!r} matches the name of no linear layer")
    return list(chosen.values()), left


def quantize_layer(
    layer: nn.Module, scheme: str, moments: torch.Tensor | None, options: dict[str, Any]
) -> tuple[QuantizedTensor, str]:
    floats = layer.weight.detach().T if is_conv1d(layer) else layer.weight.detach()
    if moments is None:
        return quantize_and_check(floats, scheme, **options)
    if not bool(moments.isfinite().all()):
        raise _native.Error(
            "its inputs aren't finite on the samples; check them, or use a model of bf16 or f32"
        )
    # An expert that no token chose gets the identity for XᵀX, so that it is just rounded.
    squares = moments.diagonal(dim1=1, dim2=2)
    squares += ~squares.any(1, keepdim=True)
    return quantize_for_inputs(floats, scheme, moments.to(floats.device), options)


def quantize_layers(
    model: nn.Module,
    schemes: dict[int, str],
    activations: str | None,
    skip: str | None,
    samples: list[Any] | None,
    progress: bool,
    options: dict[str, Any],
) -> None:
    chosen, left = choose_layers(model, schemes, skip)
    if not chosen:
        reason = "; ".join(left) or "it has no linear layer of floats that isn't skipped"
        raise _native.Error(f"nothing in the model can be quantized: {reason}")
    notes = [f"left in floats: {'; '.join(left)}"] if left else []
    report = show_progress if progress and samples else lambda label, done, total: None
    layers = [layer for _, layer, _ in chosen]
    inputs = gather(model, layers, samples, report) if samples else itertools.repeat(None)
    weights: list[QuantizedWeight] = []
    unreached, idle = [], []
    for (path, layer, _), moments in zip(chosen, inputs, strict=False):
        report("Quantizing layers", len(weights), len(chosen))
        name = f"tensor '{f'{path}.weight'.lstrip('.')}'"
        reached = [False] if moments is None else moments.diagonal(dim1=1, dim2=2).any(1).tolist()
        is_reached = any(reached)
        unreached += [path] * (not is_reached)
        idle += [path] * (reached.count(False) * is_reached)
        try:
            scheme = schemes[id(layer.weight)]
            tensor, loss = quantize_layer(layer, scheme, moments if is_reached else None, options)
        except _native.Error as error:
            raise _native.Error(f"{name}: {error}") from None
        if loss:
            notes.append(f"{name}: {loss}")
        dtype, is_transposed = layer.weight.dtype, is_conv1d(layer)
        weights.append(QuantizedWeight.of(tensor, dtype, activations, is_transposed, copies=False))
    report("", 1, 1)
    if samples and unreached:
        notes.append(
            f"the samples give {len(unreached)} of {len(chosen)} layers no input, such as "
            f"'{unreached[0]}', so those are quantized without data"
        )
    if idle:
        notes.append(
            f"no token of the samples chose {len(idle)} matrices of experts, such as one in "
            f"'{idle[0]}', so those are quantized without data"
        )
    for note in notes:
        warnings.warn(note, stacklevel=3)
    # Only now, so that an error leaves the model as it was.
    for weight, (_, _, holders) in zip(weights, chosen, strict=True):
        install(weight, holders)
