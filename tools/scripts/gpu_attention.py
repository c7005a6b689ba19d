"""Causal attention of Llama-3-8B's shape, beside cuDNN's in `bf16`."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from gpu_harness import Library, count_copies, print_heading, print_row, race
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

HEADS, GROUPS, WIDTH = 32, 8, 128
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
# Each scheme, and the bytes of a line's codes and of its scales.
CACHES = {
    "int8": ("int8", WIDTH, 4),
    "fp8": ("value = e4m3, level = block<[*]>, scale = f32, store = native", WIDTH, 4),
    "int4": ("int4", WIDTH // 2, WIDTH // 16),
}


class Case(NamedTuple):
    batch: int
    queries: int
    keys: int
    cache: str = "bf16"
    element: str = "bf16"


CASES = [Case(1, 1, 128), Case(1, 1, 4096), Case(16, 1, 4096), Case(16, 1, 4096, element="f32")]
CASES += [Case(16, 1, 4096, cache) for cache in CACHES]
CASES += [Case(1, 2048, 2048), Case(1, 2048, 2048, "int8"), Case(1, 2048, 2048, element="f32")]


def build(case: Case) -> Library:
    shape = f"{case.batch}x{GROUPS}x{case.keys}x{WIDTH}"
    cache, convert = "!floats", ["qnt.cast"] * 2
    if case.cache in CACHES:
        cache = f"!qnt.tensor<{shape}xf32, #qnt.scheme<{CACHES[case.cache][0]}>>"
        convert = ["qnt.quantize", "qnt.dequantize"]
    return Library(f"""
!q = tensor<{case.batch}x{HEADS}x{case.queries}x{WIDTH}x{case.element}>
!floats = tensor<{shape}xbf16>
!cache = {cache}
func.func @store(%x: !floats) -> (!cache, !floats) {{
  %cache = {convert[0]} %x : (!floats) -> !cache
  %kept = {convert[1]} %cache : (!cache) -> !floats
  return %cache, %kept : !cache, !floats
}}
func.func @attend(%q: !q, %k: !cache, %v: !cache) -> !q {{
  %o = qnt.attention %q, %k, %v causal = true : (!q, !cache, !cache) -> !q
  return %o : !q
}}""")


def draw_cache(case: Case, library: Library) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Its storage, and the floats that it stands for."""
    shape = (case.batch, GROUPS, case.keys)
    floats = torch.randn(*shape, WIDTH, dtype=torch.bfloat16, device="cuda")
    sizes = CACHES[case.cache][1:] if case.cache in CACHES else [2 * WIDTH]
    storage = [torch.empty(*shape, size, dtype=torch.uint8, device="cuda") for size in sizes]
    kept = torch.empty_like(floats)
    library.call("store", floats, *storage, kept)
    return storage, kept


def measure(case: Case, library: Library) -> tuple[float, float, int]:
    """The microseconds of the library and of cuDNN, and the bytes of our caches."""
    (keys, key_floats), (values, value_floats) = (draw_cache(case, library) for _ in range(2))
    q = torch.randn(case.batch, HEADS, case.queries, WIDTH, dtype=torch.bfloat16, device="cuda")
    own_q = q.to(DTYPES[case.element])
    out, size = torch.full_like(own_q, torch.nan), sum(part.nbytes for part in keys + values)
    count = count_copies(size) if case.queries == 1 else 2
    ours = [[part.clone() for part in keys + values] for _ in range(count)]
    theirs = [(key_floats.clone(), value_floats.clone()) for _ in range(count)]

    def run_peer(copy: int) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(
                q, *theirs[copy], is_causal=case.queries > 1, enable_gqa=True
            )

    library.call("attend", own_q, *ours[0], out)
    wanted = run_peer(0).float()
    if not (out.float() - wanted).norm() < 0.01 * wanted.norm():
        raise SystemExit(f"error: attention is wrong for {case}")
    launches = [lambda copy: library.call("attend", own_q, *ours[copy], out), run_peer]
    own, peer = race([(launch, count) for launch in launches], rounds=7, launches=8)
    return own, peer, size


def compare_attention(bandwidth: float) -> None:
    columns = ["Sequences", "T", "S", "Cache", "Queries", "qnt", "cuDNN", "ratio", "of bandwidth"]
    print_heading("Attention, in microseconds", *columns)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        libraries = list(pool.map(build, CASES))
    for case, library in zip(CASES, libraries, strict=True):
        own, peer, size = measure(case, library)
        print_row(*case, own, peer, peer / own, f"{size / own / bandwidth:.0%}")
