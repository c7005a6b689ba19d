"""Layers of experts, as `transformers` has them, on `qnt.routed_matmul`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from . import _routed

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
# For each projection, a buffer that its module may have: what each expert's products are scaled by.
FACTORS = {name: name.replace("_proj", "_factors") for name in PROJECTIONS}


def is_joined(module: nn.Module) -> bool:
    """Whether it has the library's form: gate and up in one tensor of all experts."""
    weight = module._parameters.get("gate_up_proj")
    return (
        type(weight) is nn.Parameter
        and weight.ndim == 3
        and hasattr(module, "is_concatenated")
        and not getattr(module, "has_post_expert_norm", False)
    )


def locate_half(projection: str, rows: int, is_concatenated: bool) -> slice:
    """Where a projection is among the rows of an expert's joined tensor."""
    if projection == "down_proj":
        return slice(None)
    half = PROJECTIONS.index(projection)
    return (
        slice(half * rows // 2, (half + 1) * rows // 2) if is_concatenated else slice(half, None, 2)
    )


@dataclass
class Halves:
    """Gives a model's own gating function the two parts that it would cut a product into."""

    gate: torch.Tensor
    up: torch.Tensor

    def chunk(self, chunks: int, dim: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.gate, self.up

    def __getitem__(self, key: Any) -> Any:
        return {0: self.gate, 1: self.up}[key[-1].start or 0]


def add_up(products: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (products * weights[..., None]).sum(1).to(products.dtype)


class StackedExperts(nn.Module):
    """Each projection is one linear layer, with the rows of one expert after another's.

    So whatever quantizes, saves or moves linear layers takes experts too. It holds the experts
    from `first` on, and leaves any others to other ranks.
    """

    library_class: Any
    num_experts: int
    first: int
    count: int
    # While samples run: takes the layer, its inputs, their experts and how many there are.
    observe: Callable[..., None] | None = None

    def project(self, name: str, x: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
        layer, is_share = getattr(self, name), self.count < self.num_experts
        if self.observe:
            self.observe(layer, x, experts, self.count)
        own = experts.clamp(0, self.count - 1) if is_share else experts
        scales = getattr(self, FACTORS[name], None)
        # Without their scales, products may not fit in f16.
        is_wide = scales is not None and x.dtype == torch.float16
        y = _routed.linear(x.float() if is_wide else x, layer.weight, experts, self.count, is_share)
        if scales is not None:
            y = (y * nn.functional.embedding(own, scales[:, None])).to(x.dtype)
        if layer.bias is not None:
            y = y + nn.functional.embedding(own, layer.bias.view(self.count, -1))
        return y

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        experts, weights = top_k_index, top_k_weights
        if self.count < self.num_experts:
            experts = experts - self.first
            weights = weights * ((experts >= 0) & (experts < self.count))
        halves = Halves(*(self.project(name, hidden_states, experts) for name in PROJECTIONS[:2]))
        gated = self.library_class._apply_gate(self, halves)
        return add_up(self.project("down_proj", gated, experts), weights)


def stack(module: nn.Module) -> None:
    """The module stays the same object. Its joined tensors go, to keep one copy."""
    joined = {
        name: module._parameters.pop(name) for name in list(module._parameters) if "_proj" in name
    }
    count = len(joined["down_proj"])
    for name in PROJECTIONS:
        source = name if name == "down_proj" else "gate_up_proj"
        weight, bias = joined[source], joined.get(f"{source}_bias")
        weight = weight.mT if module.is_transposed else weight
        half = locate_half(name, weight.shape[1], module.is_concatenated)
        rows = weight[:, half].flatten(0, 1).detach().contiguous()
        layer = nn.Linear(*rows.shape[::-1], bias is not None, device="meta")
        layer.weight = nn.Parameter(rows, joined[source].requires_grad)
        if bias is not None:
            layer.bias = nn.Parameter(
                bias[:, half].detach().flatten().contiguous(), bias.requires_grad
            )
        module.add_module(name, layer)
    vars(module).update(library_class=type(module), num_experts=count, first=0, count=count)
    module.__class__ = StackedExperts


def unstack(module: StackedExperts) -> None:
    gate, up, down = (module._modules.pop(name) for name in PROJECTIONS)
    module.__class__ = module.library_class
    del module.library_class
    for attribute, suffix in (("weight", ""), ("bias", "_bias")):
        for name, layers in (("gate_up_proj", (gate, up)), ("down_proj", (down,))):
            if (first := getattr(layers[0], attribute)) is None:
                continue
            parts = [getattr(layer, attribute).unflatten(0, (module.count, -1)) for layer in layers]
            joined = torch.stack(parts, 1 if module.is_concatenated else 2).flatten(1, 2).detach()
            joined = joined.mT.contiguous() if module.is_transposed and not suffix else joined
            setattr(module, name + suffix, nn.Parameter(joined, first.requires_grad))


def unstack_floats(modules: Iterable[nn.Module]) -> None:
    """Experts whose weights are all floats get the library's form back."""
    for module in list(modules):
        if isinstance(module, StackedExperts) and all(
            type(getattr(module, name).weight) is nn.Parameter for name in PROJECTIONS
        ):
            unstack(module)


@contextlib.contextmanager
def with_stacked_experts(model: nn.Module) -> Iterator[None]:
    modules = list(filter(is_joined, model.modules()))
    try:
        for module in modules:
            stack(module)
        yield
    finally:
        unstack_floats(modules)


def run_joined(
    module: Any, hidden_states: torch.Tensor, experts: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    def project(name: str, x: torch.Tensor) -> torch.Tensor:
        weight = getattr(module, name)
        y = _routed.multiply(x, weight, experts, len(weight), not module.is_transposed, False)
        bias = getattr(module, f"{name}_bias", None)
        return y if bias is None else y + nn.functional.embedding(experts, bias)

    return add_up(
        project("down_proj", module._apply_gate(project("gate_up_proj", hidden_states))), weights
    )


@contextlib.contextmanager
def with_traceable_experts(model: nn.Module) -> Iterator[None]:
    """The library's own loop over experts depends on the data."""
    with contextlib.ExitStack() as undo:
        for module in filter(is_joined, model.modules()):
            if "forward" not in vars(module):
                undo.callback(delattr, module, "forward")
                module.forward = functools.partial(run_joined, module)
        yield
