"""One step of a causal language model of `transformers`, in a form that can be traced.

The model reaches our ops through the library's own hooks: its `Cache`, and its tables of attention
and mask functions. So nothing here knows an architecture.
"""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import nn
from transformers import masking_utils

from .. import _native
from . import _cache_ops
from ._experts import with_traceable_experts

IMPLEMENTATION = "qnt"
# What the tables' functions may be given, and that changes no score.
IGNORED = {"position_ids", "cache_position", "use_cache", "output_attentions", "sliding_window"}
IGNORED |= {"output_hidden_states", "output_router_logits", "return_dict", "dropout"}

_cache: contextvars.ContextVar[TracedCache] = contextvars.ContextVar("cache")


class TracedCache(transformers.Cache):
    """Gives each layer all its rows. Without `given` tensors, it makes them as layers ask."""

    def __init__(
        self, given: tuple[torch.Tensor, ...], starts: torch.Tensor, tokens: int, context: int
    ) -> None:
        super().__init__(layers=[])
        self.given, self.context = given, context
        self.starts, self.lengths = starts, starts + tokens
        self.positions = starts[:, None] + torch.arange(tokens, device=starts.device)
        self.written: list[torch.Tensor] = []
        self.has_attended = False
        # The window of each mask that is only causal, or 0. The mask is kept for its id's sake.
        self.windows: dict[int, tuple[int, torch.Tensor]] = {}

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        for rows in (keys, values):
            if rows.ndim != 4 or rows.shape[0] != len(self.starts):
                raise _native.Error(
                    f"expected keys of [batch, heads, tokens, width], but got {rows.shape}"
                )
            shape = (*rows.shape[:2], self.context, rows.shape[3])
            old = self.given[len(self.written)] if self.given else rows.new_empty(shape)
            self.written.append(_cache_ops.update(old, rows, self.starts))
        return tuple(self.written[-2:])

    def get_seq_length(self, layer_idx: int = 0) -> torch.Tensor:
        starts = self.starts.long()
        return starts[0] if len(starts) == 1 else _cache_ops.shared_length(starts)

    def get_max_length(self, layer_idx: int | None = None) -> int:
        return self.context

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return self.context, 0

    def refuse_state(self, *_: Any, **__: Any) -> Any:
        raise _native.Error(
            "the model has recurrent state, and a decoder holds only keys and values"
        )

    has_previous_state = update_conv_state = update_recurrent_state = refuse_state
    get_conv_state = get_recurrent_state = refuse_state


def find_window(keeps: Any) -> int | None:
    """0 for the library's causal mask, the size of its sliding window, or None for any other."""
    if keeps is masking_utils.causal_mask_function:
        return 0

    def read(function: Any, maker: Any, variable: str) -> Any:
        is_made = getattr(function, "__code__", None) in maker.__code__.co_consts[
            1:
        ] and inspect.isfunction(function)
        return inspect.getclosurevars(function).nonlocals.get(variable) if is_made else None

    parts: Any = read(keeps, masking_utils.and_masks, "mask_functions") or ()
    if len(parts) != 2 or parts[1] is not masking_utils.causal_mask_function:
        return None
    window: int | None = read(parts[0], masking_utils.sliding_window_overlay, "sliding_window")
    return window


def make_mask(*, mask_function: Any, dtype: torch.dtype = torch.float32, **_: Any) -> torch.Tensor:
    """What eager attention adds to its scores. It is computed only if something reads it."""
    cache = _cache.get()
    queries, device = cache.positions[:, None, :, None], cache.starts.device
    entries = torch.arange(len(queries), device=device)[:, None, None, None]
    keys = torch.arange(cache.context, device=device)[None, None, None, :]
    keeps = mask_function(entries, entries[:1], queries, keys)
    if (window := find_window(mask_function)) is None:
        keeps = keeps & (keys < cache.lengths[:, None, None, None])
    mask = torch.where(keeps, torch.zeros((), dtype=dtype, device=device), torch.finfo(dtype).min)
    mask = mask.expand(len(queries), 1, queries.shape[2], cache.context)
    if window is not None:
        cache.windows[id(mask)] = (window, mask)
    return mask


def attend(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    cache = _cache.get()
    unknown = {name for name, given in options.items() if given is not None}
    unknown -= {*IGNORED, "scaling", "softcap", "s_aux", "is_causal"}
    if unknown or key.shape[2] != cache.context:
        own = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
        if own is None or attention_mask is None:
            raise _native.Error(
                f"can't compile {type(module).__name__}, whose attention takes {sorted(unknown)}"
            )
        return own(module, query, key, value, attention_mask, **options)[0], None
    window, _ = cache.windows.get(id(attention_mask), (None, None))
    if attention_mask is None:
        window = options.get("sliding_window") or 0
    mask, cache.has_attended = attention_mask if window is None else None, True
    seen = _cache_ops.attention(
        *(query, key, value, cache.lengths, mask, options.get("s_aux")),
        *(window is not None, window or None, options.get("scaling"), options.get("softcap")),
    )
    return seen.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(IMPLEMENTATION, attend)
transformers.AttentionMaskInterface.register(IMPLEMENTATION, make_mask)


class Step(nn.Module):
    """Appends `ids[b]` from `starts[b]` on, and gives the logits after `ids[b, lasts[b]]`."""

    def __init__(self, model: transformers.PreTrainedModel, context: int) -> None:
        super().__init__()
        self.model, self.context = model, context

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        """Puts the model in the state for tracing, and afterwards back."""
        with contextlib.ExitStack() as undo:
            undo.enter_context(with_traceable_experts(self.model))
            for module in self.model.modules():
                undo.callback(setattr, module, "training", module.training)
                module.training = False
                if isinstance(
                    config := getattr(module, "config", None), transformers.PreTrainedConfig
                ):
                    undo.callback(
                        setattr,
                        config,
                        "_attn_implementation_internal",
                        config._attn_implementation,
                    )
                    config._attn_implementation_internal = IMPLEMENTATION
            yield

    def forward(
        self,
        ids: torch.Tensor,
        starts: torch.Tensor,
        lasts: torch.Tensor,
        caches: tuple[torch.Tensor, ...],
    ) -> tuple[torch.Tensor, ...]:
        batch, tokens = ids.shape
        cache = TracedCache(caches, starts, tokens, self.context)
        rows = lasts + torch.arange(batch, device=ids.device) * tokens if batch > 1 else lasts

        def keep_last(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return (inputs[0].flatten(0, 1).index_select(0, rows)[:, None], *inputs[1:])

        formals = inspect.signature(self.model.forward).parameters
        options = {"cache" if "cache" in formals else "past_key_values": cache, "use_cache": True}
        if "position_ids" in formals:
            options["position_ids"] = cache.positions
            # Without one, some models make theirs as long as the sequences are.
            options["attention_mask"] = ids.new_ones((batch, self.context))
        head = self.model.get_output_embeddings()
        with contextlib.ExitStack() as undo:
            undo.callback(_cache.reset, _cache.set(cache))
            if head is not None:
                undo.enter_context(head.register_forward_pre_hook(keep_last))
            logits = self.model(input_ids=ids, **options)[0]
        if not cache.written:
            raise _native.Error(f"{type(self.model).__name__} keeps no keys and values in a cache")
        # Its own attention may take the last keys of the cache for the newest.
        if not (cache.has_attended or self.model._can_compile_fullgraph):
            raise _native.Error(
                f"transformers doesn't run {type(self.model).__name__} with a cache of fixed size; "
                'use torch.compile(model, backend="qnt")'
            )
        if not isinstance(logits.shape[1], int) or logits.shape[1] != 1:
            (logits,) = keep_last(self, (logits,))
        return logits[:, 0].float(), *cache.written
