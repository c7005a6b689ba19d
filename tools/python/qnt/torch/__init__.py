"""Quantizing, loading, exporting and compiling PyTorch's models."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._native import Error
from .._panels import describe_store
from ._bitnet import with_ternary_layers
from ._decoder import Decoder, compile_decoder
from ._experts import with_stacked_experts
from ._export import export
from ._layers import QuantizedLinear, quantize_layers
from ._ops import linear
from ._ranks import join
from ._samples import list_samples
from ._schemes import choose_schemes
from ._weight import QuantizedWeight

try:
    # Importing it registers the quantizer.
    from ._transformers import mark_as_quantized
except ImportError:

    def mark_as_quantized(model: torch.nn.Module) -> None:
        """transformers is optional."""


__all__ = [
    "Decoder",
    "QuantizedLinear",
    "QuantizedWeight",
    "backend",
    "compile_decoder",
    "export",
    "from_pretrained",
    "linear",
    "quantize_",
]


def quantize_(
    model: torch.nn.Module,
    scheme: str,
    *,
    activations: str | None = None,
    skip: str | None = None,
    rules: Mapping[str, str] | None = None,
    samples: Any = None,
    progress: bool = True,
    **options: Any,
) -> torch.nn.Module:
    """Gives the model's linear layers quantized weights, and returns it.

    Layers whose names match the regular expression `skip` stay, and a warning names any other that
    has to. `rules` gives other schemes to such patterns, and the first that matches counts.
    `samples` are inputs of the model, on which each layer's outputs are kept as close as can be.
    `options` are those of `qnt.quantize`. An error leaves the model as it was.
    """
    listed = None if samples is None else list_samples(samples)
    with contextlib.ExitStack() as undo:
        # BitNet's layers would round their ternary weights again, to another scale.
        converted = undo.enter_context(with_ternary_layers(model))
        undo.enter_context(with_stacked_experts(model))
        schemes = choose_schemes(model, scheme, rules, listed is not None)
        # Its other layers were trained as floats.
        if not (converted and all(describe_store(own).is_ternary for own in schemes.values())):
            quantize_layers(model, schemes, activations, skip, listed, progress, options)
        converted.clear()
    mark_as_quantized(model)
    return model


def from_pretrained(
    name: str | os.PathLike[str],
    scheme: str | None = None,
    *,
    activations: str | None = None,
    skip: str | None = None,
    rules: Mapping[str, str] | None = None,
    dtype: torch.dtype | None = None,
    device: Any = "cpu",
    gguf_file: str | None = None,
    config: Any = None,
    revision: str | None = None,
    split: bool = False,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Opens a model of `transformers` by its name, its folder or its GGUF file.

    Quantized weights keep their codes and scales, and `scheme` is for the others, as in
    `quantize_`. The model computes in `dtype`: by default f32 on a CPU, and 16 bits on CUDA. With
    `split`, each process that mpirun started keeps its share of the model.
    """
    from ._hub import download
    from ._loading import Loader

    if "samples" in options:
        raise Error("samples need the float model; open it without a scheme, and call quantize_")
    if rules and scheme is None:
        raise Error("rules need a scheme for the other layers")
    path = download(os.fspath(name), gguf_file, revision=revision)
    with torch.no_grad():
        world = join() if split else None
        device = world.claim(torch.device(device)) if world else torch.device(device)
        loader = Loader(path, config, dtype, device, world)
        progress &= not (world and world.rank)
        return loader.load(scheme, rules, activations, skip, progress, options)


def backend(
    module: torch.fx.GraphModule, inputs: Sequence[Any], options: dict[str, Any] | None = None
) -> Any:
    """What `torch.compile(model, backend="qnt")` calls."""
    from ._backend import compile_dynamo_graph

    return compile_dynamo_graph(module, inputs, options or {})


# A checkout has no entry point, and PyTorch refuses a name that comes twice.
if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="qnt"):
    torch._dynamo.register_backend(backend, "qnt")
