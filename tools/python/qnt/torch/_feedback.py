"""GPTQ's error feedback, for any scheme.

The scales are fixed first. Columns are then rounded one at a time, the most important first, and
those that are left move to make up for the error, as far as their inputs are correlated. The method
is that of Frantar et al., "GPTQ: Accurate Post-Training Quantization", 2022.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from .. import _native
from .._arrays import home_of
from .._ops import compile_op, quantize_and_check, quantized
from .._panels import dequantize_rows
from .._tensor import Held, QuantizedTensor, spell_scheme

# This share of the mean is added to the diagonal of XᵀX, since samples are few.
DAMPING = 0.05
# Errors reach the columns outside such a panel in one product.
PANEL_COLUMNS = 64
ELEMENTS_AT_ONCE = 1 << 25


@functools.lru_cache(64)
def describe_codes(scheme: str) -> tuple[str, tuple[float, ...], tuple[int, ...]]:
    """The scheme with a byte for each code, its distinct values in order, and their codes."""
    in_bytes, pairs = _native.describe_codes(scheme)
    values, codes = zip(*sorted(dict(reversed(pairs)).items()), strict=True)
    return in_bytes, values, codes


def find_shares(moments: torch.Tensor) -> torch.Tensor:
    """Row k says how much of column k's error each later column takes."""
    damped = moments.double() / moments.diagonal().mean()
    damped.diagonal().add_(DAMPING)
    # If H = RRᵀ with R upper triangular, the Cholesky factor of H⁻¹ is R⁻¹.
    upper = torch.linalg.cholesky(damped.flip(0, 1)).flip(0, 1).float()
    identity = torch.eye(len(upper), device=upper.device)
    inverse = torch.linalg.solve_triangular(upper, identity, upper=True)
    return inverse / inverse.diagonal()[:, None]


def round_columns(
    columns: torch.Tensor,
    scales: torch.Tensor,
    offsets: torch.Tensor,
    values: torch.Tensor,
    shares: torch.Tensor,
) -> torch.Tensor:
    """Gives indices into `values`. The first three are [K, N], and `columns` is overwritten."""
    borders = (values[:-1] + values[1:]) / 2
    indices = torch.empty_like(columns, dtype=torch.int32)
    columns -= offsets
    for first in range(0, len(columns), PANEL_COLUMNS):
        end = first + PANEL_COLUMNS
        for k in range(first, min(end, len(columns))):
            torch.bucketize(columns[k] / scales[k], borders, out_int32=True, out=indices[k])
            # What is left in the column's place is its error.
            columns[k].addcmul_(values.index_select(0, indices[k]), scales[k], value=-1)
            columns[k + 1 : end].addr_(shares[k, k + 1 : end], columns[k], alpha=-1)
        columns[end:].addmm_(shares[first:end, end:].T, columns[first:end], alpha=-1)
    return indices


def choose_codes(floats: torch.Tensor, first: Held, moments: torch.Tensor) -> torch.Tensor:
    """A byte for each element, under the scales of `first`, which has such codes too."""
    _, value_list, code_list = describe_codes(first.scheme)
    values, codes = floats.new_tensor(value_list, dtype=torch.float32), first.parts[0]
    # The least and the greatest code show each element's scale and offset, whatever the scheme.
    ends = [
        Held((torch.full_like(codes, code_list[end]), *first.parts[1:]), first.shape, first.scheme)
        for end in (0, -1)
    ]
    chosen = torch.empty_like(codes)
    all_rows = torch.arange(len(floats), device=floats.device)
    for own_rows, own in zip(all_rows.view(len(moments), -1), moments, strict=True):
        order = own.diagonal().argsort(descending=True, stable=True)
        shares = find_shares(own[order][:, order])
        for rows in own_rows.split(max(ELEMENTS_AT_ONCE // len(order), 1)):
            low, high = (dequantize_rows(end, rows, torch.float32).T[order] for end in ends)
            scales = (high - low) / (values[-1] - values[0])
            columns = floats[rows].T[order].float()
            indices = round_columns(
                columns.contiguous(), scales.contiguous(), low - scales * values[0], values, shares
            )
            chosen[rows] = codes.new_tensor(code_list)[indices[order.argsort()]].T
    return chosen


def quantize_for_inputs(
    floats: torch.Tensor, scheme: str, moments: torch.Tensor, options: dict[str, Any]
) -> tuple[QuantizedTensor, str]:
    """As `quantize_and_check`, for a matrix [N, K] whose inputs X have these `moments`, XᵀX.

    They are [E, K, K], for E experts that have N / E rows each. A plain layer is one expert.
    """
    in_bytes, values, _ = describe_codes(scheme)
    calibration = options.get("calibration", "")
    if "= search" in _native.spell_recipe(scheme, calibration, "", "", True):
        squares = moments.diagonal(dim1=1, dim2=2)
        importance = squares / squares.mean(1, keepdim=True) + DAMPING
        if len(moments) > 1:
            importance = importance.repeat_interleave(len(floats) // len(moments), 0)
        options = {"importance": importance} | options
    first, loss = quantize_and_check(floats, in_bytes, **options)
    held = first._held
    if len(values) > 1 and bool(floats.isfinite().all()):
        codes = choose_codes(floats, held, moments)
        held = Held((codes, *held.parts[1:]), held.shape, held.scheme)
    if in_bytes == spell_scheme(scheme, False):
        return QuantizedTensor(held.parts, held.shape, scheme), loss
    home = home_of(floats)
    pack = compile_op(home, "pack %0", [quantized("??", in_bytes)], quantized("??", scheme))
    return pack.run(home, [held.export(home)], None), loss
