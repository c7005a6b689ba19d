"""Which share of a causal language model a rank keeps, and where the ranks' sums meet.

Shares may differ in size, since each rank compiles its own program. A module whose structure isn't
known stays whole on every rank.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .. import _native
from ._experts import FACTORS, PROJECTIONS, StackedExperts
from ._ranks import World, all_reduce, join
from ._shares import Share, find_grain

ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
# Parameters that treat all heads alike, or that have an entry for each.
BESIDE_HEADS = r"[qk]_norm\.\w+|sinks"
# What a block of experts may have, and still be linear in their products.
BESIDE_EXPERTS = r"(experts|gate|router|shared_expert_gate|shared_experts?)\..*"


def add_over_ranks(module: nn.Module, inputs: Any, output: Any) -> Any:
    return (all_reduce(output[0]), *output[1:]) if isinstance(output, tuple) else all_reduce(output)


def agree_on_inputs(module: nn.Module, inputs: Any) -> None:
    """A compiled decoder does this for itself."""
    if type(ids := inputs[0]) is torch.Tensor and not torch.compiler.is_compiling():
        join().agree(repr(ids.shape if ids.is_cuda else ids.tolist()).encode())


def refuse_saving(*_: Any, **__: Any) -> None:
    raise _native.Error("a rank has only its share of the model; open it without split= to save it")


class Vocabulary:
    """Hooks for a rank that has the tokens from `begin` up to `end`."""

    def __init__(self, begin: int, end: int, size: int) -> None:
        self.begin, self.end, self.size = begin, end, size

    def holds(self, ids: torch.Tensor) -> torch.Tensor:
        return (ids >= self.begin) & (ids < self.end)

    def look_up(self, table: nn.Module, ids: torch.Tensor) -> torch.Tensor:
        agree_on_inputs(table, (ids,))
        # An id that no rank has stays out of range on all.
        is_foreign = ~self.holds(ids) & (ids >= 0) & (ids < self.size)
        rows = type(table).forward(table, torch.where(is_foreign, 0, ids - self.begin))
        return all_reduce(torch.where(is_foreign[..., None], 0, rows))

    def gather(self, head: nn.Module, inputs: Any, logits: torch.Tensor) -> torch.Tensor:
        return all_reduce(nn.functional.pad(logits, (self.begin, self.size - self.end)))


def has_layers(module: nn.Module, names: tuple[str, ...], others: str = "$^") -> bool:
    """Whether it has these linear layers, and no other parameters than those that match."""
    return all(type(getattr(module, name, None)) is nn.Linear for name in names) and all(
        name.partition(".")[0] in names or re.fullmatch(others, name)
        for name, _ in module.named_parameters()
    )


class Splitter:
    def __init__(self, world: World, get_scheme: Callable[[nn.Module], str | None]) -> None:
        self.world, self.get_scheme = world, get_scheme
        # By the module and the name of a parameter or a buffer.
        self.shares: dict[tuple[nn.Module, str], Share] = {}
        # Only the first rank adds these layers' biases.
        self.summed: list[nn.Module] = []

    def deal(self, what: str, count: int, cuts: list[tuple[nn.Module, int, int]]) -> range:
        """Shares out `count` things. Each cut is a layer, an axis, and a thing's extent there."""
        grains = [(find_grain(self.get_scheme(layer), axis), width) for layer, axis, width in cuts]
        step = math.lcm(*(grain // math.gcd(grain, width) for grain, width in grains))
        steps, rank, size = -(-count // step), self.world.rank, self.world.size
        if steps < size:
            blocks = f", which their blocks let be cut every {step}," * (step > 1)
            raise _native.Error(
                f"can't split {count} {what}{blocks} among {size} ranks; start at most {steps}"
            )
        begin, end = (min(steps * number // size * step, count) for number in (rank, rank + 1))
        for layer, axis, width in cuts:
            self.shares[layer, "weight"] = Share(axis, begin * width, end * width)
            if axis == 0:
                self.shares[layer, "bias"] = self.shares[layer, "weight"]
            else:
                self.summed.append(layer)
        return range(begin, end)

    def split_attention(self, path: str, module: Any) -> bool:
        if not has_layers(module, ATTENTION, BESIDE_HEADS) or not hasattr(module, "head_dim"):
            return False
        q, k, v, o = (getattr(module, name) for name in ATTENTION)
        width = module.head_dim
        norms = [own for name, own in module.named_parameters() if "_norm" in name]
        if any(own.shape != (width,) for own in norms) or k.out_features % width:
            return False
        groups = k.out_features // width
        cuts = [(layer, 0, layer.out_features // groups) for layer in (q, k, v)]
        own = self.deal(f"key heads of '{path}'", groups, [*cuts, (o, 1, o.in_features // groups)])
        heads = o.in_features // v.out_features
        self.shares[module, "sinks"] = Share(0, own.start * heads, own.stop * heads)
        for name, count in (("num_heads", len(own) * heads), ("num_key_value_heads", len(own))):
            if hasattr(module, name):
                setattr(module, name, count)
        o.register_forward_hook(add_over_ranks)
        return True

    def split_feed_forward(self, path: str, module: Any) -> None:
        gate, up, down = (getattr(module, name) for name in PROJECTIONS)
        self.deal(
            f"columns of '{path}'", down.in_features, [(gate, 0, 1), (up, 0, 1), (down, 1, 1)]
        )

    def split_experts(self, path: str, block: Any) -> bool:
        experts = getattr(block, "experts", None)
        shared = [
            own for name, own in block.named_children() if re.fullmatch("shared_experts?", name)
        ]
        if not (
            isinstance(experts, StackedExperts)
            and has_layers(block, (), BESIDE_EXPERTS)
            and all(has_layers(module, PROJECTIONS) for module in shared)
        ):
            return False
        layers = [getattr(experts, name) for name in PROJECTIONS]
        cuts = [(layer, 0, layer.out_features // experts.count) for layer in layers]
        own = self.deal(f"experts of '{path}'", experts.count, cuts)
        experts.first, experts.count = own.start, len(own)
        self.shares |= {(experts, name): Share(0, own.start, own.stop) for name in FACTORS.values()}
        for module in shared:
            self.split_feed_forward(path, module)
        block.register_forward_hook(add_over_ranks)
        return True

    def split_layers(self, path: str, module: Any) -> None:
        if has_layers(module, PROJECTIONS) and not isinstance(module, StackedExperts):
            self.split_feed_forward(path, module)
            module.down_proj.register_forward_hook(add_over_ranks)
        elif not self.split_attention(path, module) and not self.split_experts(path, module):
            for name, child in module.named_children():
                self.split_layers(f"{path}.{name}".lstrip("."), child)

    def split(self, model: Any) -> None:
        self.split_layers("", model)
        table, head = model.get_input_embeddings(), model.get_output_embeddings()
        if not self.shares or not isinstance(table, nn.Embedding) or type(head) is not nn.Linear:
            raise _native.Error(
                f"can't split {type(model).__name__}; expected a causal language model with "
                "Llama's kind of attention or feed-forward layers, or with experts"
            )
        own = self.deal("tokens", table.num_embeddings, [(table, 0, 1), (head, 0, 1)])
        vocabulary = Vocabulary(own.start, own.stop, table.num_embeddings)
        table.padding_idx, table.forward = None, functools.partial(vocabulary.look_up, table)
        head.register_forward_hook(vocabulary.gather)
        model.save_pretrained = refuse_saving
        model.qnt_world = self.world

    def finish(self) -> None:
        """Once the shares are loaded."""
        for layer in self.summed if self.world.rank else ():
            layer.bias = None
        for layer in {module for module, _ in self.shares if isinstance(module, nn.Linear)}:
            layer.out_features, layer.in_features = layer.weight.shape
