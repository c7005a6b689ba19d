"""A layer of experts of gpt-oss-20b's shape in `mxfp4`, beside PyTorch's grouped matmul."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from gpu_harness import Library, print_heading, print_row, race
from gpu_humming import HAS_HUMMING, prepare_humming_experts

EXPERTS, CHOICES, WIDTH = 32, 4, 2880
TOKENS = (1, 64, 4096)
# Launches take different routes, so that few tokens don't find their experts in the L2 cache.
ROUTES = 8


def spell_weights(*stack: int) -> str:
    shape = "x".join(map(str, (*stack, WIDTH)))
    return f"!qnt.tensor<{shape}xf32, #qnt.scheme<mxfp4>>"


def spell_gating(rank: int) -> str:
    loops = ", ".join("abc"[:rank])
    maps = ", ".join([f"affine_map<({loops}) -> ({loops})>"] * 3)
    kinds = ", ".join(['"parallel"'] * rank)
    return f"""%h = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
      ins(%g, %u : !h, !h) outs(%g : !h) {{
  ^bb0(%gate: bf16, %up: bf16, %unused: bf16):
    %one = arith.constant 1.0 : bf16
    %negated = arith.negf %gate : bf16
    %power = math.exp %negated : bf16
    %divisor = arith.addf %one, %power : bf16
    %silu = arith.divf %gate, %divisor : bf16
    %gated = arith.mulf %silu, %up : bf16
    linalg.yield %gated : bf16
  }} -> !h"""


def build_layer(tokens: int) -> Library:
    return Library(f"""
!w = {spell_weights(EXPERTS, WIDTH)}
!floats = tensor<{EXPERTS}x{WIDTH}x{WIDTH}xbf16>
!x = tensor<{tokens}x{WIDTH}xbf16>
!h = tensor<{tokens}x{CHOICES}x{WIDTH}xbf16>
!e = tensor<{tokens}x{CHOICES}xi32>
!p = tensor<{tokens}x{CHOICES}xbf16>
func.func @store(%x: !floats) -> (!w, !floats) {{
  %w = qnt.quantize %x : (!floats) -> !w
  %kept = qnt.dequantize %w : (!w) -> !floats
  return %w, %kept : !w, !floats
}}
func.func @layer(%x: !x, %e: !e, %p: !p, %gates: !w {{qnt.weight}}, %ups: !w {{qnt.weight}},
                 %downs: !w {{qnt.weight}}) -> !x {{
  %g = qnt.routed_matmul %x, %gates, %e transpose_rhs : (!x, !w, !e) -> !h
  %u = qnt.routed_matmul %x, %ups, %e transpose_rhs : (!x, !w, !e) -> !h
  {spell_gating(3)}
  %d = qnt.routed_matmul %h, %downs, %e transpose_rhs : (!h, !w, !e) -> !h
  %zeros = arith.constant dense<0.0> : !x
  %y = linalg.generic {{indexing_maps = [affine_map<(m, n, t) -> (m, t, n)>,
      affine_map<(m, n, t) -> (m, t)>, affine_map<(m, n, t) -> (m, n)>],
      iterator_types = ["parallel", "parallel", "reduction"]}}
      ins(%d, %p : !h, !p) outs(%zeros : !x) {{
  ^bb0(%product: bf16, %weight: bf16, %sum: bf16):
    %term = arith.mulf %product, %weight : bf16
    %next = arith.addf %sum, %term : bf16
    linalg.yield %next : bf16
  }} -> !x
  return %y : !x
}}""")


def build_plain() -> Library:
    """One token times as many bytes as its experts have, with no routing."""
    return Library(f"""
!w = {spell_weights(CHOICES * WIDTH)}
!down = !qnt.tensor<{WIDTH}x{CHOICES * WIDTH}xf32, #qnt.scheme<mxfp4>>
!x = tensor<1x{WIDTH}xbf16>
!h = tensor<1x{CHOICES * WIDTH}xbf16>
func.func @layer(%x: !x, %gates: !w {{qnt.weight}}, %ups: !w {{qnt.weight}},
                 %downs: !down {{qnt.weight}}) -> !x {{
  %g = qnt.matmul %x, %gates transpose_rhs : (!x, !w) -> !h
  %u = qnt.matmul %x, %ups transpose_rhs : (!x, !w) -> !h
  {spell_gating(2)}
  %y = qnt.matmul %h, %downs transpose_rhs : (!h, !down) -> !x
  return %y : !x
}}""")


def prepack(library: Library, storage: list[torch.Tensor]) -> ctypes.c_void_p:
    prepacked = ctypes.c_void_p(library.library.qnt_prepacked_create())
    library.call("layer_prepack", *storage, prepacked)
    return prepacked


def make_peer(gate_up: torch.Tensor, down: torch.Tensor) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor, experts: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        chosen, order = experts.flatten().sort()
        ends = (chosen[:, None] <= torch.arange(EXPERTS, device="cuda")).sum(0, dtype=torch.int32)
        gate, up = torch._grouped_mm(x[order // CHOICES], gate_up.mT, ends).chunk(2, -1)
        products = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, ends)
        places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device="cuda"))
        return (products[places].view(len(x), CHOICES, -1) * weights[..., None]).sum(1)

    return torch.compile(run, dynamic=False)  # type: ignore[no-any-return]


def measure(
    tokens: int, library: Library, storage: list[torch.Tensor], stacks: list[torch.Tensor]
) -> list[float]:
    peer = make_peer(*stacks)
    x = torch.randn(tokens, WIDTH, dtype=torch.bfloat16, device="cuda")
    weights = torch.rand(tokens, CHOICES, device="cuda").softmax(-1).bfloat16()
    # For one token, the routes go through all experts in turn.
    orders = torch.rand(tokens, EXPERTS, device="cuda").argsort().int().split(CHOICES, 1)
    routes = [route.contiguous() for route in orders[:ROUTES]]
    y, prepacked = torch.full_like(x, math.nan), prepack(library, storage)

    def launch(number: int) -> None:
        library.call("layer_prepacked", prepacked, x, routes[number], weights, y)

    launch(0)
    wanted = peer(x, routes[0], weights).float()
    if not (y.float() - wanted).norm() < 0.02 * wanted.norm():
        raise SystemExit(f"error: the experts' sum is wrong for {tokens} tokens")
    launches = [launch, lambda number: peer(x, routes[number], weights)]
    launches += [prepare_humming_experts(stacks, routes)] if HAS_HUMMING else []
    times = race([(own, ROUTES) for own in launches], rounds=7, launches=ROUTES)
    library.library.qnt_prepacked_destroy(prepacked)
    return times


def measure_plain(library: Library, storage: list[torch.Tensor]) -> float:
    shares = zip(*(part.split(CHOICES) for part in storage), strict=True)
    copies = [prepack(library, list(share)) for share in shares]
    x, y = torch.randn(2, WIDTH, dtype=torch.bfloat16, device="cuda")
    contender = (lambda copy: library.call("layer_prepacked", copies[copy], x, y), len(copies))
    return race([contender], rounds=7, launches=ROUTES)[0]


def compare_experts() -> None:
    columns = ["Tokens", "qnt", "PyTorch", "ratio", "Plain matmuls", "Humming's matmuls"]
    print_heading("Experts, in microseconds", *columns)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        plain, libraries = pool.submit(build_plain), list(pool.map(build_layer, TOKENS))
    storage, kept = [], []
    for _ in range(3):
        floats = torch.randn(EXPERTS, WIDTH, WIDTH, dtype=torch.bfloat16, device="cuda")
        parts = [floats.new_empty((EXPERTS, WIDTH, WIDTH // n), dtype=torch.uint8) for n in (2, 32)]
        libraries[0].call("store", floats / WIDTH**0.5, *parts, floats)
        storage += parts
        kept.append(floats)
    stacks = [torch.cat(kept[:2], 1), kept[2]]
    for tokens, library in zip(TOKENS, libraries, strict=True):
        own, other, *humming = measure(tokens, library, storage, stacks)
        alone = measure_plain(plain.result(), storage) if tokens == 1 else ""
        print_row(tokens, own, other, other / own, alone, humming[0] if humming else "")
