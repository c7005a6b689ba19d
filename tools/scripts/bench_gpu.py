"""Times generated GPU kernels beside their peers.

docs/benchmarks.md describes the method. Needs PyTorch with CUDA.
"""

from __future__ import annotations

import argparse
import ctypes
import itertools
import statistics
import sys
from pathlib import Path

import torch
from gpu_attention import compare_attention
from gpu_codec import compare_quantizing
from gpu_decoder import time_decoders
from gpu_experts import compare_experts
from gpu_floats import compare_floats
from gpu_harness import (
    Launch,
    Library,
    address,
    count_copies,
    current_stream,
    measure_bandwidth,
    print_heading,
    print_row,
    race,
)
from gpu_matmul import FORMATS, SHAPES, compare_formats, sweep_rows, tune

BITNET_SHAPES = [(2560, 2560), (3840, 2560), (13824, 2560), (2560, 6912), (3200, 3200)]
BITNET_SHAPES += [(4800, 3200), (3200, 10240), (20480, 3200), (5120, 27648), (55296, 5120)]
SUITES = ["bitnet", "matmul", "floats", "sweep", "codec", "attention", "experts"]
WEIGHT_SCALE = 0.03125

Shape = tuple[int, int]

LAYER = """
!a = !qnt.tensor<1x{k}xf32, #qnt.scheme<int8>>
!w = !qnt.tensor<{n}x{k}xf32, #qnt.scheme<bitnet>>
!y = tensor<1x{n}xbf16>
func.func @given(%a: !a, %w: !w {{qnt.weight = "w"}}) -> !y {{
  %y = qnt.ternary_matmul %a, %w transpose_rhs : (!a, !w) -> !y
  return %y : !y
}}
"""


def pack_fields(codes: torch.Tensor) -> torch.Tensor:
    """Four 2-bit codes of a row to a byte, the first lowest."""
    fields = codes.view(len(codes), -1, 4).to(torch.uint8)
    return fields[..., 0] | fields[..., 1] << 2 | fields[..., 2] << 4 | fields[..., 3] << 6


class Layer:
    """Random ternary weights and one row of activations, prepacked many times over."""

    def __init__(self, shape: Shape, library: Library) -> None:
        n, k = self.shape = shape
        self.library = library
        self.weights = torch.randint(-1, 2, (n, k), dtype=torch.int8, device="cuda")
        packed = pack_fields(self.weights & 3)
        scale = torch.tensor(WEIGHT_SCALE, device="cuda")
        self.copies = count_copies(packed.numel())
        self.prepacked = []
        for _ in range(self.copies):
            self.prepacked.append(ctypes.c_void_p(library.library.qnt_prepacked_create()))
            library.call("given_prepack", packed, scale, self.prepacked[-1])
        self.x = torch.randn(k, device="cuda").bfloat16()
        self.x_scale = self.x.float().abs().max() / torch.tensor(127.0, device="cuda")
        self.codes = (self.x.float() / self.x_scale).round().to(torch.int8)
        self.y = torch.empty(n, dtype=torch.bfloat16, device="cuda")
        torch.cuda.synchronize()

    def close(self) -> None:
        for prepacked in self.prepacked:
            self.library.library.qnt_prepacked_destroy(prepacked)

    def ours(self) -> tuple[Launch, int]:
        def launch(copy: int) -> None:
            self.library.call(
                "given_prepacked", self.prepacked[copy], self.codes, self.x_scale, self.y
            )

        self.y.fill_(float("nan"))
        launch(0)
        seen = self.codes * self.x_scale.double()
        wanted = self.weights.double() @ seen * WEIGHT_SCALE
        bound = wanted.abs() * 2**-8 + 1e-5 * seen.abs().sum() * WEIGHT_SCALE
        if not ((self.y - wanted).abs() <= bound).all():
            sys.exit(f"error: the product is wrong on {self.shape}")
        return launch, self.copies

    def bitnet(self, path: Path) -> tuple[Launch, int]:
        kernel = ctypes.CDLL(str(path.resolve())).bitlinear_int8xint2
        n, k = self.shape
        # Its codes are weight + 2. Its own order of them doesn't matter to the time.
        packed = pack_fields(self.weights + 2)
        copies = [packed.clone() for _ in range(self.copies)]
        scales = torch.ones(6, dtype=torch.bfloat16, device="cuda")

        def run(weights: torch.Tensor) -> None:
            buffers = map(address, (self.codes, weights, self.y, scales, scales))
            kernel(*buffers, 1, n, k, current_stream())

        run(torch.full_like(packed, 255))
        if not (self.y == self.codes.sum().bfloat16()).all():
            sys.exit(f"error: BitNet's kernel is wrong on {self.shape}")
        return lambda copy: run(copies[copy]), self.copies


def compare_with_bitnet(path: Path | None, bandwidth: float) -> None:
    title = "M=1, int8 in, bf16 out, in microseconds"
    print_heading(title, "N x K", "qnt", "of bandwidth", "BitNet", "ratio")
    ratios = []
    for shape in BITNET_SHAPES:
        layer = Layer(shape, Library(LAYER.format(n=shape[0], k=shape[1])))
        ours, *peer = race([layer.ours(), *([layer.bitnet(path)] if path else [])])
        ratios += [time / ours for time in peer]
        share = f"{shape[0] * shape[1] / 4 / ours / bandwidth:.0%}"
        print_row("{}x{}".format(*shape), ours, share, *((peer[0], ratios[-1]) if peer else "--"))
        layer.close()
    if ratios:
        print_row("geomean", "", "", "", statistics.geometric_mean(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bitnet", type=Path, help="BitNet's libbitnet.so")
    parser.add_argument("--marlin", type=Path, help="a library of marlin_cuda_kernel.cu")
    parser.add_argument("--format", choices=FORMATS, action="append", help="by default all")
    parser.add_argument("--shape", action="append", help="NxK; repeats")
    parser.add_argument("--rows", type=int, action="append", help="an M; repeats")
    parser.add_argument("--kernel", action="append", help="only time this, as in 'batch 16 32 8 4'")
    parser.add_argument(
        "--suite", choices=[*SUITES, "decoder"], action="append", help="by default all but decoder"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: no GPU; expected an NVIDIA card, and PyTorch built for CUDA")
    torch.manual_seed(0)
    bandwidth = measure_bandwidth()
    print(f"{torch.cuda.get_device_name()}, reading {bandwidth / 1000:.0f} GB/s")
    names, counts = options.format or list(FORMATS), options.rows or [1, 16, 2048]
    shapes = [
        (int(n), int(k)) for n, k in (text.split("x") for text in options.shape or [])
    ] or SHAPES
    if options.kernel:
        cases = itertools.product(names, shapes, counts)
        tune([(name, shape, rows, ["", *options.kernel]) for name, shape, rows in cases])
        return
    if "bitnet" in (suites := options.suite or SUITES):
        compare_with_bitnet(options.bitnet, bandwidth)
    if "matmul" in suites:
        raced = [name for name in names if options.marlin or "marlin" not in FORMATS[name].peers]
        compare_formats(raced, shapes, counts, bandwidth, options.marlin)
    if "floats" in suites:
        compare_floats(shapes, counts)
    if "sweep" in suites:
        sweep_rows(names, shapes[min(1, len(shapes) - 1)])
    if "codec" in suites:
        compare_quantizing(bandwidth)
    if "attention" in suites:
        compare_attention(bandwidth)
    if "experts" in suites:
        compare_experts()
    if "decoder" in (options.suite or ()):
        time_decoders(bandwidth)


if __name__ == "__main__":
    main()
