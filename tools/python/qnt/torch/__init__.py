"""Quantized linear layers for PyTorch models."""

from __future__ import annotations

from typing import Any

import torch

from ._layers import QuantizedLinear, quantize_layers
from ._ops import linear
from ._weight import QuantizedWeight

try:
    # Importing it registers the quantizer.
    from ._transformers import mark_as_quantized
except ImportError:

    def mark_as_quantized(model: torch.nn.Module) -> None:
        """transformers is optional."""


__all__ = ["QuantizedLinear", "QuantizedWeight", "linear", "quantize_"]


def quantize_(
    model: torch.nn.Module,
    scheme: str,
    *,
    activations: str | None = None,
    skip: str | None = None,
    **options: Any,
) -> torch.nn.Module:
    """Gives the model's linear layers quantized weights, and returns it.

    Layers whose names match the regular expression `skip` stay, and a warning names any other that
    has to. `options` are those of `qnt.quantize`. An error leaves the model as it was.
    """
    quantize_layers(model, scheme, activations, skip, options)
    mark_as_quantized(model)
    return model
