"""Ops as simpler ones, where torch-mlir's own lowering would differ from PyTorch."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ._importer import require_torch_mlir
from ._rewrites import REWRITES

aten = torch.ops.aten


def find_extreme(values: Any, places: Any, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return values(x, [dim], keepdim), places(x, dim, keepdim)


# Each has the reason before it.
CORRECTIONS: dict[Any, Any] = {
    # The places skip a NaN.
    aten.max.dim: functools.partial(find_extreme, aten.amax, aten.argmax),
    aten.min.dim: functools.partial(find_extreme, aten.amin, aten.argmin),
    # A zero is an error.
    aten.reciprocal.default: lambda x: x.new_ones(()) / x,
}


@functools.cache
def get_decompositions() -> dict[Any, Any]:
    """torch-mlir's own, but for the ops that are rewritten whole."""
    table = require_torch_mlir().extras.fx_decomp_util.get_decomposition_table() | CORRECTIONS
    return {op: function for op, function in table.items() if op not in REWRITES}
