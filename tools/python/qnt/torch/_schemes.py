"""Which scheme each of a model's weights gets."""

from __future__ import annotations

import re
from collections.abc import Mapping

from torch import nn

from .. import _native
from .._tensor import spell_scheme


def is_conv1d(module: nn.Module) -> bool:
    """GPT-2's Conv1D is a linear layer with transposed weights."""
    return any(kind.__name__ == "Conv1D" for kind in type(module).__mro__)


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or is_conv1d(module)


def choose_schemes(
    model: nn.Module, scheme: str, rules: Mapping[str, str] | None, has_samples: bool = False
) -> dict[int, str]:
    """By the id of each matrix that is a module's `weight`. `scheme` may be a mix."""
    found = [
        (path, module, weight)
        for path, module in model.named_modules(remove_duplicate=False)
        if (weight := module._parameters.get("weight")) is not None and weight.ndim == 2
    ]
    # A table that is tied to the output layer goes by that layer's name.
    found.sort(key=lambda item: is_linear(item[1]))
    shapes = [(path, tuple(w.shape)[:: -1 if is_conv1d(m) else 1]) for path, m, w in found]
    chosen = _native.choose_schemes(scheme, shapes, has_samples)
    schemes = {id(weight): own for (_, _, weight), own in zip(found, chosen, strict=True)}
    for pattern, own in reversed(list((rules or {}).items())):
        matched = [id(weight) for path, _, weight in found if re.search(pattern, path)]
        if not matched:
            raise _native.Error(f"the rule {pattern!r} matches the name of no layer")
        schemes |= dict.fromkeys(matched, spell_scheme(own, False))
    return schemes
