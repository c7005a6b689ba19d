"""Custom ops through which a traced model reaches its cache. They are never run."""

from __future__ import annotations

from typing import Any

import torch

torch.library.define("qnt::update", "(Tensor cache, Tensor rows, Tensor starts) -> Tensor")
torch.library.define(
    "qnt::attention",
    "(Tensor query, Tensor key, Tensor value, Tensor lengths, Tensor? attn_mask, Tensor? sinks, "
    "bool causal, int? window, float? scale, float? softcap) -> Tensor",
)
# The one length of all sequences, which a batch doesn't have.
torch.library.define("qnt::shared_length", "(Tensor lengths) -> Tensor")


@torch.library.register_fake("qnt::update")
def _infer_updated(cache: torch.Tensor, *_: Any) -> torch.Tensor:
    return cache.new_empty(cache.shape)


@torch.library.register_fake("qnt::attention")
def _infer_attended(query: torch.Tensor, key: Any, value: torch.Tensor, *_: Any) -> torch.Tensor:
    return query.new_empty((*query.shape[:-1], value.shape[-1]))


@torch.library.register_fake("qnt::shared_length")
def _infer_length(lengths: torch.Tensor) -> torch.Tensor:
    return lengths.new_empty(())


update, attention = torch.ops.qnt.update.default, torch.ops.qnt.attention.default
shared_length = torch.ops.qnt.shared_length.default
