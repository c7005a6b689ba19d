"""What docs/numerics.md promises of results."""

import ml_dtypes
import numpy as np


def without_payloads(arrays):
    """Upstream's arithmetic may give any NaN."""
    return [np.where(a != a, np.array(np.nan, a.dtype), a) if (a != a).any() else a for a in arrays]


def assert_same_bits(actual, expected, context=""):
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert got.shape == wanted.shape, f"result {index}: {got.shape}, {wanted.shape}\n{context}"
        bits = f"u{got.dtype.itemsize}"
        wrong = np.argwhere(np.atleast_1d(got.view(bits) != wanted.view(bits)))
        if len(wrong):
            at = tuple(wrong[0][: got.ndim])
            raise AssertionError(
                f"result {index}: {len(wrong)} of {got.size} differ; at {at}, "
                f"got {got[at]!r} and wanted {wanted[at]!r}\n{context}"
            )


def assert_within_matmul_bound(actual, lhs, rhs, context="", zeros=0, rounded=None):
    """`lhs` is [..., M, K] and `rhs` is [..., K, N], both dequantized.

    `zeros` is what each weight's zero point or offset adds to it. `rounded` is the type that
    tensor cores may round weights to, FP8 for their own bound, or "both" where each side may
    become `bf16`.
    """
    lhs, rhs = lhs.astype(np.float64), rhs.astype(np.float64)
    exact = lhs @ rhs
    bound = max(1e-5, lhs.shape[-1] * 2.0**-24) * (
        np.abs(lhs) @ (np.abs(rhs - zeros) + np.abs(zeros))
    )
    if rounded == "both":
        bound += (2.0**-7 + 2.0**-16) * (np.abs(lhs) @ np.abs(rhs))
    elif rounded is not None:
        info = ml_dtypes.finfo(rounded)
        error = 2.0**-9 if info.bits == 8 else float(info.eps) / 2
        least = 0 if info.bits == 8 else float(info.smallest_subnormal) / 2
        bound += np.abs(lhs) @ np.maximum(np.abs(rhs) * error, least)
    info = ml_dtypes.finfo(actual.dtype)
    bound += np.maximum(np.abs(exact) * float(info.eps) / 2, float(info.smallest_subnormal))
    assert actual.shape == exact.shape, f"{actual.shape}, {exact.shape}\n{context}"
    wrong = np.argwhere(~(np.abs(actual.astype(np.float64) - exact) <= bound))
    if len(wrong):
        at = tuple(wrong[0])
        raise AssertionError(
            f"{len(wrong)} of {exact.size} differ; at {at}, got {actual[at]} and wanted "
            f"{exact[at]}\n{context}"
        )
