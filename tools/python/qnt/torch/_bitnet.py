"""The BitNet layers of `transformers` as ternary weights."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

import torch
from torch import nn

from .._ops import quantize
from .._tensor import QuantizedTensor
from ._layers import QuantizedLinear

LIBRARY = "transformers.integrations.bitnet"
# BitNet is trained with a scale for each token's activations.
ACTIVATIONS = "int8"


def quantize_as_trained(floats: torch.Tensor) -> QuantizedTensor:
    return quantize(floats, "bitnet", calibration="abs_mean", allow_loss=True)


def to_ternary(layer: nn.Module) -> QuantizedLinear | None:
    """None for a layer that does more than a product, or that is no BitNet layer."""
    if type(layer).__module__ != LIBRARY or getattr(layer, "rms_norm", None) is not None:
        return None
    weight, bias = layer.weight.detach(), layer.bias
    if getattr(layer, "online_quant", False):
        tensor, dtype = quantize_as_trained(weight), weight.dtype
    else:
        scale, dtype = layer.weight_scale.float(), layer.weight_scale.dtype
        if not isinstance(layer, nn.Linear):
            weight, scale = sys.modules[LIBRARY].unpack_weights(weight, torch.float32), 1 / scale
        elif bias is not None:
            bias = (bias * scale).to(dtype)
        tensor = quantize(weight * scale, "bitnet")
    ternary = QuantizedLinear(tensor, None if bias is None else nn.Parameter(bias), ACTIVATIONS)
    ternary.to(dtype).train(layer.training)
    return ternary


@contextlib.contextmanager
def with_ternary_layers(model: nn.Module) -> Iterator[dict[str, nn.Module]]:
    """Replaces them for now. Gives the old ones by their paths, which come back unless removed."""
    made = {path: to_ternary(layer) for path, layer in model.named_modules() if path}
    old = {path: model.get_submodule(path) for path, layer in made.items() if layer}
    try:
        for path in old:
            model.set_submodule(path, made[path])
        yield old
    finally:
        for path, layer in old.items():
            model.set_submodule(path, layer)
