"""Choosing the next token."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from .. import _native


@dataclass(frozen=True)
class Sampler:
    temperature: float
    top_k: int | None
    top_p: float | None
    generator: torch.Generator | None

    def __post_init__(self) -> None:
        if not self.temperature >= 0:
            raise _native.Error(f"expected a temperature of 0 or more, but got {self.temperature}")
        if self.top_k is not None and self.top_k < 1:
            raise _native.Error(f"expected top_k of 1 or more, but got {self.top_k}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise _native.Error(f"expected top_p above 0 and at most 1, but got {self.top_p}")

    def choose(self, logits: torch.Tensor) -> torch.Tensor:
        """From [batch, vocabulary] to [batch, 1]."""
        if not self.temperature:
            # NumPy's takes a tenth of the time.
            if logits.is_cpu:
                return torch.from_numpy(logits.numpy().argmax(1, keepdims=True))
            return logits.argmax(1, keepdim=True)
        tokens = None
        if self.top_k or self.top_p:
            logits, tokens = logits.topk(min(self.top_k or logits.shape[1], logits.shape[1]))
        chances = ((logits - logits.amax(1, keepdim=True)) / self.temperature).softmax(1)
        if self.top_p:
            chances = chances * (chances.cumsum(1) - chances < self.top_p)
        places = torch.multinomial(chances, 1, generator=self.generator)
        return places if tokens is None else tokens.gather(1, places)
