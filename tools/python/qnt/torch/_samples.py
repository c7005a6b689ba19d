"""What a model's linear layers get as inputs when it runs on samples."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import _native
from ._experts import StackedExperts
from ._schemes import is_conv1d, is_linear

# A pass over the samples gathers so many bytes of statistics, or a quarter of the model's size.
LEAST_BUDGET = 1 << 30


class Enough(BaseException):
    """Ends a forward pass. It is no `Exception`, which the model might catch."""


def list_samples(samples: Any) -> list[Any]:
    """Each is what the model takes: a tensor, a tuple of arguments, or keywords."""
    if isinstance(samples, torch.Tensor | Mapping):
        samples = [samples]
    listed = list(samples) if isinstance(samples, Iterable) else [samples]
    listed = [dict(sample) if isinstance(sample, Mapping) else sample for sample in listed]
    sizes = []
    for number, sample in enumerate(listed):
        tensors = [leaf for leaf in tree_leaves(sample) if isinstance(leaf, torch.Tensor)]
        if not tensors:
            raise _native.Error(
                f"expected samples of tensors, but sample {number} is a {type(sample).__name__}; "
                "pass what the model takes, such as tokenizer(text, return_tensors='pt')"
            )
        if not all(bool(x.isfinite().all()) for x in tensors[:1] if x.is_floating_point()):
            raise _native.Error(f"sample {number} has values that aren't finite; leave it out")
        sizes.append(tensors[0].numel())
    if not any(sizes):
        raise _native.Error("the samples are empty; pass some inputs, or leave samples= out")
    return [sample for sample, size in zip(listed, sizes, strict=True) if size]


class Moments:
    """Sums XᵀX over the inputs X of some layers. A layer of experts gets a sum for each."""

    def __init__(self, wanted: Iterable[int]) -> None:
        # By the id of each layer's weight. None until a row arrives.
        self.sums: dict[int, torch.Tensor | None] = dict.fromkeys(wanted)
        self.calls: Counter[int] = Counter()
        self.calls_left: int | None = None
        self.mask: Any = None
        # Layers that follow each other often share an input, such as Q, K and V, or gate and up.
        self.last: tuple[Any, ...] = (None, None, None, None)

    def multiply(self, x: torch.Tensor, experts: torch.Tensor | None, count: int) -> torch.Tensor:
        if x is not self.last[0] or x._version != self.last[1] or experts is not self.last[2]:
            groups = [self.drop_padding(x)] if experts is None else self.route(x, experts, count)
            with torch.autocast(x.device.type, enabled=False):
                sums = torch.stack([rows.T @ rows for rows in map(torch.Tensor.float, groups)])
            self.last = (x, x._version, experts, sums)
        return self.last[3]

    def drop_padding(self, x: torch.Tensor) -> torch.Tensor:
        is_padded = isinstance(self.mask, torch.Tensor) and self.mask.shape == x.shape[:-1]
        return x[self.mask.to(x.device) != 0] if is_padded else x.reshape(-1, x.shape[-1])

    def route(self, x: torch.Tensor, experts: torch.Tensor, count: int) -> list[torch.Tensor]:
        """The rows that each expert gets, without padding."""
        if isinstance(self.mask, torch.Tensor) and self.mask.numel() == len(x):
            experts = torch.where(self.mask.to(x.device).view(-1, 1) != 0, experts, -1)
        slots = (x[:, None] if x.ndim == 2 else x).expand(*experts.shape, -1)
        return [slots[experts == expert] for expert in range(count)]

    def observe(self, layer: nn.Module, args: Any, kwargs: Any) -> None:
        self.add(layer, (*args, *kwargs.values())[0])

    def add(
        self, layer: nn.Module, x: torch.Tensor, experts: torch.Tensor | None = None, count: int = 1
    ) -> None:
        key = id(layer.weight)
        self.calls[key] += 1
        if key not in self.sums:
            return
        product, total = self.multiply(x, experts, count), self.sums[key]
        self.sums[key] = product.clone() if total is None else total.add_(product)
        if self.calls_left is not None:
            self.calls_left -= 1
            if not self.calls_left:
                raise Enough

    def run(self, model: nn.Module, sample: Any, calls: Counter[int] | None) -> Counter[int]:
        """Gives how often each layer ran. Where `calls` says that already, it ends early."""
        self.calls = Counter()
        self.calls_left = None if calls is None else sum(calls[key] for key in self.sums)
        if self.calls_left == 0:
            return self.calls
        device = next(model.parameters()).device
        sample = tree_map_only(torch.Tensor, lambda x: x.to(device), sample)
        self.mask = sample.get("attention_mask") if isinstance(sample, dict) else None
        with contextlib.suppress(Enough):
            if isinstance(sample, dict):
                model(**sample)
            else:
                model(*(sample if isinstance(sample, tuple | list) else [sample]))
        return self.calls


@contextlib.contextmanager
def observing(model: nn.Module, weights: set[int], moments: Moments) -> Iterator[None]:
    """In evaluation mode, so that no dropout acts and no running statistics change."""
    with contextlib.ExitStack() as undo, torch.inference_mode(False), torch.no_grad():
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
            if id(module._parameters.get("weight")) in weights and is_linear(module):
                hook = module.register_forward_pre_hook(moments.observe, with_kwargs=True)
                undo.callback(hook.remove)
            if isinstance(module, StackedExperts):
                module.observe = moments.add
                undo.callback(delattr, module, "observe")
        yield


def split_into_passes(model: nn.Module, layers: Sequence[nn.Module]) -> list[list[nn.Module]]:
    budget = max(LEAST_BUDGET, sum(p.numel() * p.itemsize for p in model.parameters()) // 4)
    passes: list[list[nn.Module]] = []
    room = 0
    stacks = [module for module in model.modules() if isinstance(module, StackedExperts)]
    counts = {layer: stack.count for stack in stacks for layer in stack.children()}
    for layer in layers:
        size = 4 * counts.get(layer, 1) * layer.weight.shape[0 if is_conv1d(layer) else 1] ** 2
        if size > room:
            passes.append([])
            room = budget
        passes[-1].append(layer)
        room -= size
    return passes


def gather(
    model: nn.Module,
    layers: Sequence[nn.Module],
    samples: list[Any],
    report: Callable[[str, int, int], None],
) -> Iterator[torch.Tensor | None]:
    """Each layer's XᵀX in turn, as [E, K, K], or None if no sample reaches it.

    All are of the float model.
    """
    weights = {id(layer.weight) for layer in layers}
    calls: dict[int, Counter[int]] = {}
    for group in split_into_passes(model, layers):
        moments = Moments(id(layer.weight) for layer in group)
        with observing(model, weights, moments):
            for number, sample in enumerate(samples):
                report("Running samples", number, len(samples))
                calls.setdefault(number, moments.run(model, sample, calls.get(number)))
        for layer in group:
            yield moments.sums.pop(id(layer.weight))
