"""Weights that are laid out for products only when PyTorch first uses them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .._arrays import home_on
from .._panels import arrange_to_keep, restore
from .._products import get_product
from .._tensor import Held, describe_storage
from ._ops import KERNEL_DTYPES

_lock = threading.RLock()


class Deferred(Held):
    """Its `parts` and its `layout` are made as they are first read.

    Until then nothing points into its memory, so a compiled decoder can take that over.
    """

    __slots__ = ("activations", "device", "dtype", "source")

    def __init__(
        self,
        held: Held,
        device: Any,
        dtype: torch.dtype,
        activations: str | None,
        copies: bool = True,
    ) -> None:
        """Takes `held` to `device`. Its products will have activations of `dtype`."""
        self.shape, self.scheme, self.products = held.shape, held.scheme, {}
        self.device, self.activations = torch.empty(0, device=device).device, activations
        self.dtype = dtype if dtype in KERNEL_DTYPES else torch.float32
        home, parts = home_on(device), []
        for part, (_, _, element) in zip(
            get_stored(held).parts, describe_storage(held.scheme, held.shape), strict=True
        ):
            # Floats of 8 bits may have come as their bits.
            part = home.adopt(part).detach().view(home.dtypes[element])
            parts.append(home.copy(part) if copies else part.to(device))
        stored = Held(tuple(parts), held.shape, held.scheme)
        # Gives the storage. It is None once the parts are made.
        self.source: Callable[[], Held] | None = lambda: stored

    def __getattr__(self, name: str) -> Any:
        if name not in ("parts", "layout"):
            raise AttributeError(name)
        # The first use may be in a trace, or in inference mode.
        with (
            _lock,
            _disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch.inference_mode(False),
        ):
            if self.source:
                home = home_on(self.device)
                product = get_product(
                    home, self.shape, self.scheme, True, self.dtype, self.activations
                )
                arranged = arrange_to_keep(self.source(), product.layout)
                self.parts, self.layout, self.source = arranged.parts, arranged.layout, None
        return getattr(self, name)

    def hand_over(self, source: Callable[[], Held]) -> None:
        """Lets go of the storage, which `source` can make again, unless it is in use."""
        with _lock:
            self.source = self.source and source


def is_deferred(held: Held) -> bool:
    return isinstance(held, Deferred) and held.source is not None


def get_stored(held: Held) -> Held:
    """The storage, without laying anything out."""
    source = held.source if isinstance(held, Deferred) else None
    return source() if source else restore(held)
