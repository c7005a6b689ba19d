"""Ops as simpler ones, where torch-mlir's own lowering would differ from PyTorch."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ._importer import require_torch_mlir
from ._ops import KERNEL_DTYPES
from ._rewrites import REWRITES

aten = torch.ops.aten
# Up to here, as in any router of experts, comparing all pairs is faster than sorting.
MOST_COMPARED = 512


def find_extreme(values: Any, places: Any, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return values(x, [dim], keepdim), places(x, dim, keepdim)


def find_any(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return (x != 0).int().sum(list(range(x.ndim)) if dim is None else dim, keepdim) != 0


def scatter(accumulates: bool, x: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    if not x.ndim or not index.ndim:
        return NotImplemented
    if not isinstance(source, Tensor):
        source = x.new_full(index.shape, source)
    places = [
        torch.arange(extent, device=x.device).view(-1, *[1] * (x.ndim - 1 - axis))
        for axis, extent in enumerate(index.shape)
    ]
    places[dim] = index
    return aten.index_put(x, places, source[tuple(map(slice, index.shape))], accumulates)


def find_variance_and_mean(
    x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    correction = 1 if correction is None else correction
    if x.dtype not in KERNEL_DTYPES or not x.ndim or correction % 1:
        return NotImplemented
    axes = dim or list(range(x.ndim))
    mean = x.float().mean(axes, True)
    deviations = x.float() - mean
    count = math.prod(x.shape[axis] for axis in axes) - int(correction)
    variance = (deviations * deviations).sum(axes, keepdim) / torch.sym_max(count, 0)
    return variance.to(x.dtype), mean.view(variance.shape).to(x.dtype)


def find_variance(*arguments: Any, **options: Any) -> Any:
    both = find_variance_and_mean(*arguments, **options)
    return both if both is NotImplemented else both[0]


def find_top(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """An element's place is the number of those that beat it. A NaN beats any number."""
    if not (x.ndim and x.dtype in KERNEL_DTYPES and largest and dim % x.ndim == x.ndim - 1):
        return NotImplemented
    if not (
        isinstance(x.shape[-1], int)
        and isinstance(k, int)
        and 0 < k <= x.shape[-1] <= MOST_COMPARED
    ):
        return NotImplemented
    own, other, numbers = x[..., None], x[..., None, :], torch.arange(x.shape[-1], device=x.device)
    is_earlier = numbers < numbers[:, None]
    beats = torch.where(
        other.isnan(), ~own.isnan() | is_earlier, (other > own) | ((other == own) & is_earlier)
    )
    places = beats.sum(-1, dtype=torch.int32)
    is_chosen = places[..., None, :] == numbers[:k, None].int()
    return torch.where(is_chosen, other, -math.inf).amax(-1), torch.where(
        is_chosen, numbers, 0
    ).sum(-1)


def make_zeros(size: Any, *_: Any, dtype: Any = None, device: Any = None, **__: Any) -> Tensor:
    return torch.full(size, 0, dtype=dtype, device=device)


# Each has the reason before it.
CORRECTIONS: dict[Any, Any] = {
    # The places skip a NaN.
    aten.max.dim: functools.partial(find_extreme, aten.amax, aten.argmax),
    aten.min.dim: functools.partial(find_extreme, aten.amin, aten.argmin),
    # A zero is an error.
    aten.reciprocal.default: lambda x: x.new_ones(()) / x,
    # It computes in f64.
    aten.var_mean.correction: find_variance_and_mean,
    aten.var.correction: find_variance,
    # It sorts, in many kernels.
    aten.topk.default: find_top,
    # Strides mean nothing to it.
    aten.empty_strided.default: make_zeros,
    # Only masks are taken.
    **dict.fromkeys((aten.any.default, aten.any.dim, aten.any.dims), find_any),
    # Its loops write two tensors in different orders.
    **dict.fromkeys((aten.scatter.src, aten.scatter.value), functools.partial(scatter, False)),
    aten.scatter_add.default: functools.partial(scatter, True),
}
# PyTorch's own decompositions of these give ops that are tested. torch-mlir's GELU with tanh has a
# constant that is wrong in its fourth digit.
DECOMPOSED = [aten.all, aten.elu, aten.gelu, aten.linalg_vector_norm, aten.rms_norm]
KEPT = {*REWRITES, aten.full.default, aten.full_like.default}


@functools.cache
def get_decompositions() -> dict[Any, Any]:
    """torch-mlir's own, but for the ops that are rewritten whole."""
    table = require_torch_mlir().extras.fx_decomp_util.get_decomposition_table()
    table = table | torch._decomp.get_decompositions(DECOMPOSED) | CORRECTIONS
    return {op: function for op, function in table.items() if op not in KEPT}
