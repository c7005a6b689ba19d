"""Layers whose weights were quantized for rescaled or reordered inputs."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from .. import _native
from .._files import Entry
from ._read_only import freeze
from ._schemes import is_linear
from ._state import add_hooks
from ._weight import QuantizedWeight

WEIGHT, ORDER, SCALE = "transformed_weight", "input_order", "pre_quant_scale"


class TransformedLinear(nn.Module):
    """Multiplies `(x * pre_quant_scale)[..., input_order]` by `transformed_weight`."""

    def __init__(self, weight: nn.Parameter, bias: Any, transforms: dict[str, Any]) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.transformed_weight = weight
        self.register_parameter("bias", bias)
        order, scale = transforms.get(ORDER), transforms.get(SCALE)
        inputs = torch.arange(self.in_features)
        if (scale is not None and scale.shape != inputs.shape) or (
            order is not None and not torch.equal(order.long().sort().values, inputs)
        ):
            raise _native.Error(
                f"an {ORDER} or a {SCALE} doesn't suit its layer; the file is corrupt"
            )
        self.register_buffer(ORDER, order if order is None else order.long())
        self.register_buffer(SCALE, scale if scale is None else scale.to(weight.dtype))
        add_hooks(self)

    def transform(self, x: torch.Tensor) -> torch.Tensor:
        if self.pre_quant_scale is not None:
            x = x * self.pre_quant_scale
        return x if self.input_order is None else x.index_select(-1, self.input_order)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(self.transform(input), self.transformed_weight, self.bias)

    @property
    def weight(self) -> torch.Tensor:
        """The floats that the layer's own inputs are multiplied by."""
        floats = self.transformed_weight.detach().dequantize()
        if self.input_order is not None:
            floats = floats[:, self.input_order.argsort()]
        return freeze(floats if self.pre_quant_scale is None else floats * self.pre_quant_scale)


def separate_transforms(entries: list[Entry]) -> tuple[list[Entry], dict[str, dict[str, Entry]]]:
    """The entries as a plain layer's would be, and the transforms by each weight's new name."""
    by_name = {entry.name: entry for entry in entries}
    transforms = {}
    for name in [name for name in by_name if name.rpartition(".")[2] == WEIGHT]:
        prefix = name.removesuffix(WEIGHT)
        by_name[name] = by_name[name]._replace(name=f"{prefix}weight")
        transforms[f"{prefix}weight"] = {
            part: by_name.pop(prefix + part) for part in (ORDER, SCALE) if prefix + part in by_name
        }
    return list(by_name.values()), transforms


def transform_inputs(model: nn.Module, path: str, transforms: dict[str, Any]) -> None:
    """Replaces a layer that has been given its transformed weight as its `weight`."""
    layer = model.get_submodule(path)
    weight = layer.weight
    if not is_linear(layer) or not isinstance(weight, QuantizedWeight):
        raise _native.Error("only a quantized linear layer can reorder or rescale its inputs")
    if weight.is_transposed:
        weight = nn.Parameter(weight.T, requires_grad=False)
    model.set_submodule(path, TransformedLinear(weight, layer.bias, transforms).eval())
