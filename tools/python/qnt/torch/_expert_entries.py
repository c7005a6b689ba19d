"""A checkpoint's experts, in whichever form, as the matrices of `StackedExperts`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _native
from .._files import Entry
from .._tensor import QuantizedTensor
from ._experts import PROJECTIONS, locate_half
from ._shares import Share, as_bits, list_grains

ALONE = re.compile(r"(.*experts)\.(\d+)\.(w[123]|gate_proj|up_proj|down_proj)\.(weight|bias)")
JOINED = re.compile(r"(.*experts)\.(gate_up_proj|down_proj)(\.weight|_bias)?")
MIXTRAL = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


@dataclass
class ExpertEntry:
    """Reads as an entry does. It has one for each expert, or one for all with `rows` of each."""

    name: str
    entries: list[Entry]
    count: int
    rows: slice | None = None
    # Whether floats are stored as [E, K, N].
    is_transposed: bool = False
    # Once it is read: the scale that each expert had for itself, if any.
    scales: torch.Tensor | None = None
    shape: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        first = self.entries[0]
        self.scheme, self.format = first.scheme, first.format
        self.refusal = next((entry.refusal for entry in self.entries if entry.refusal), "")
        own = (
            first.shape
            if self.rows is None
            else first.shape[1:][:: -1 if self.is_transposed else 1]
        )
        self.shape = (self.count * len(range(own[0])[self.rows or slice(None)]), *own[1:])
        found = len(self.entries) if self.rows is None else first.shape[0]
        if found != self.count or len({(e.shape, e.scheme) for e in self.entries}) > 1:
            raise _native.Error(
                f"expected {self.count} experts of one shape and format beside '{first.name}'"
            )

    def read(self, home: Any, share: Share | None = None) -> Any:
        height = self.shape[0] // self.count
        own = slice(share.begin // height, share.end // height) if share else slice(0, self.count)
        tensors = [entry.read(home) for entry in (self.entries if self.rows else self.entries[own])]
        if not self.scheme:
            floats = tensors[0][own] if self.rows else torch.stack(tensors)
            floats = floats.mT if self.is_transposed else floats
            return floats[:, self.rows or slice(None)].flatten(0, 1)
        parts = []
        for planes, grain in zip(
            zip(*(tensor.storage for tensor in tensors), strict=True),
            list_grains(self.scheme, 0),
            strict=True,
        ):
            dtype = planes[0].dtype
            if not planes[0].ndim and self.rows:
                parts.append(planes[0])
            elif not planes[0].ndim and dtype.is_floating_point and self.scales is None:
                self.scales = torch.stack(planes).float()
                parts.append(torch.ones((), dtype=dtype))
            elif not grain or height % grain or (self.rows and self.rows.step and grain > 1):
                raise _native.Error(
                    "its blocks would span two experts; use quant-translate --dequantize"
                )
            elif self.rows:
                start, stop = (end and end // grain for end in (self.rows.start, self.rows.stop))
                rows = slice(start, stop, self.rows.step)
                # A view would keep the other experts in memory.
                taken = as_bits(planes[0])[own, rows].clone(memory_format=torch.contiguous_format)
                parts.append(taken.flatten(0, 1).view(dtype))
            else:
                parts.append(torch.cat(list(map(as_bits, planes))).view(dtype))
        return QuantizedTensor(parts, (height * (own.stop - own.start), self.shape[1]), self.scheme)


def is_expert(name: str) -> bool:
    return bool(ALONE.fullmatch(name) or JOINED.fullmatch(name))


def collect_experts(model: Any, entries: dict[str, Entry]) -> dict[str, ExpertEntry]:
    """`entries` are by the names that the library gives them. Those that are taken leave it."""
    modules, found = dict(model.named_modules()), {}
    alone: dict[tuple[str, str], dict[int, Entry]] = {}
    for name, entry in list(entries.items()):
        match = ALONE.fullmatch(name) or JOINED.fullmatch(name)
        module: Any = modules.get(match[1]) if match else None
        if (
            not match
            or not hasattr(module, "library_class")
            or (match[3] == ".weight" and len(entry.shape) == 2)
        ):
            continue
        del entries[name]
        if match.re is ALONE:
            key = (match[1], f"{MIXTRAL.get(match[3], match[3])}.{match[4]}")
            alone.setdefault(key, {})[int(match[2])] = entry
            continue
        is_bias = match[3] == "_bias"
        flips = module.is_transposed and not (is_bias or entry.scheme)
        for projection in PROJECTIONS[2:] if match[2] == "down_proj" else PROJECTIONS[:2]:
            rows = locate_half(projection, entry.shape[-1 if flips else 1], module.is_concatenated)
            own = f"{match[1]}.{projection}.{'bias' if is_bias else 'weight'}"
            found[own] = ExpertEntry(entry.name, [entry], module.count, rows, flips)
    for (path, rest), numbered in alone.items():
        listed = [numbered[number] for number in sorted(numbered)]
        found[f"{path}.{rest}"] = ExpertEntry(listed[0].name, listed, modules[path].count)
    return found
