# REQUIRES: numpy, python-package
# RUN: %preload %python %s
"""Panels give back the very storage that they were made from, in every layout."""

from dataclasses import replace

import numpy as np
import qnt
from cases import sweep
from compare import assert_same_bits
from draw import draw_scheme, pick
from qnt import _panels
from qnt._products import get_product
from schemes import BITS, K_QUANTS


def draw_weights(rng, k_is_last):
    """Of a scheme that has panels, which need blocks of whole 16s along K."""
    value = pick(rng, [*BITS, "q2s", "q2s"])
    scheme = draw_scheme(rng, 2, value, "symmetric" if value == "q2s" else None)
    if scheme.block:
        block = (pick(rng, [1, 1, 3, 16, "*"]), pick(rng, [16, 32, 48, "*"]))
        scheme = replace(scheme, block=block if k_is_last else block[::-1])
    if k_is_last and rng.random() < 0.3:
        scheme = pick(rng, list(K_QUANTS.values()))
    floats = rng.standard_normal(rng.integers(1, pick(rng, [4, 40, 150, 600]), 2), "f4")
    return qnt.quantize(floats, str(scheme), allow_loss=True)


def check(rng):
    k_is_last = bool(rng.random() < 0.6)
    q = draw_weights(rng, k_is_last)
    product = get_product(_panels.home_of(q.codes), q.shape, q.scheme, k_is_last, "f4", None)
    # GPUs use plain words where CPUs have other forms.
    for layout in {
        product.layout,
        product.layout.replace("base3>", "words>").replace("bytes>", "words>"),
    }:
        panels = _panels.repack(q._held, layout)
        assert_same_bits(_panels.restore(panels).parts, q.storage, f"{q} {layout}")
        if k_is_last:
            rows = rng.integers(q.shape[0], size=rng.integers(1, 20))
            taken = _panels.dequantize_rows(panels, rows, np.float32)
            assert_same_bits([taken], [q.dequantize()[rows]], f"{q} {layout}")


sweep(check, 36)
