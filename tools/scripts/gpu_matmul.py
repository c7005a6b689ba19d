"""Every format's matmul at each M, beside cuBLAS and PyTorch's low-bit kernels."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import statistics
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from gpu_harness import (
    Launch,
    Library,
    address,
    count_copies,
    current_stream,
    print_heading,
    print_row,
    race,
)
from gpu_humming import HAS_HUMMING, LAYERS, prepare_humming

Shape = tuple[int, int]
Contender = tuple[Launch, int]
SHAPES = [(2560, 2560), (13824, 2560), (2560, 6912), (4096, 14336), (28672, 8192)]
# What N and K must be multiples of, for each peer.
MULTIPLES = {"bf16": (1, 1), "int4pack": (8, 128), "marlin": (256, 128)}
MULTIPLES |= {"scaled_mm": (16, 16), "int_mm": (8, 8), "humming": (256, 128)}


@dataclass(frozen=True)
class Format:
    """`peers` are given the same inputs. With `quantizes`, ours are bf16."""

    weights: str
    activations: str = ""
    peers: tuple[str, ...] = ("bf16",)
    quantizes: bool = False
    element: str = "bf16"


def in_blocks(value: str, block: str, scale: str, rest: str) -> str:
    return f"value = {value}, level = block<[{block}]>, scale = {scale}, store = {rest}"


INT4_BY_128 = in_blocks("q4f", "128", "bf16", "packed_u32")
FP8_BY_ROW = in_blocks("e4m3", "*", "f32", "native")
FORMATS = {
    "ternary": Format("bitnet", "int8", quantizes=True),
    "int4": Format("int4"),
    "int4/128": Format(INT4_BY_128, peers=("bf16", "int4pack")),
    "int4/128 f16": Format(
        in_blocks("q4f", "128", "f16", "packed_u32"), peers=("marlin",), element="f16"
    ),
    "u4/128": Format(in_blocks("u4", "128", "f16", "packed_u32, mode = zero_point")),
    "nf4": Format("nf4"),
    "mxfp4": Format("mxfp4"),
    "nvfp4": Format("nvfp4"),
    **{name: Format(name) for name in ("q5_0", "q4_k", "q5_k", "q6_k", "iq4_xs")},
    "fp8": Format("fp8", "fp8", ("scaled_mm",)),
    "fp8/128": Format(
        in_blocks("e4m3", "128, 128", "f32", "native"),
        in_blocks("e4m3", "128", "f32", "native"),
        ("scaled_mm",),
    ),
    "int8": Format("int8", "int8", ("int_mm",)),
    "int4/128 x int8": Format(INT4_BY_128, "int8"),
    "int4/128 x fp8": Format(INT4_BY_128, FP8_BY_ROW),
    "mxfp4 x int8": Format("mxfp4", "int8"),
    "mxfp4 x fp8": Format("mxfp4", FP8_BY_ROW),
    "int4 x int8": Format("int4", "int8"),
    "int4 x fp8": Format("int4", FP8_BY_ROW),
    "int4 x f32": Format("int4", element="f32"),
}


def spell_plan(kernel: str) -> str:
    """A matmul's attributes, from the family, rows, columns, warps and steps of one kernel."""
    if not kernel:
        return ""
    fields = 'family = "{}", rows = {}, columns = {}, warps = {}, steps = {}'
    return f"{{qnt.plan = #qnt.plan<[<{fields.format(*kernel.split())}>]>}}"


def spell(form: Format, shape: Shape, rows: int | str, kernel: str) -> str:
    """Activations that arrive quantized are made by @encode."""
    (n, k), scheme = shape, form.activations or "int8"
    recipe = "calibration = abs_mean" * (form.weights == "bitnet")
    given = "!a" if form.activations and not form.quantizes else "!x"
    lhs = ("%a", "!a") if form.quantizes else ("%x", given)
    choice = spell_plan(kernel)
    return f"""
!x = tensor<{rows}x{k}x{form.element}>
!a = !qnt.tensor<{rows}x{k}xf32, #qnt.scheme<{scheme}>>
!d = tensor<{n}x{k}xbf16>
!w = !qnt.tensor<{n}x{k}xf32, #qnt.scheme<{form.weights}>>
!y = tensor<{rows}x{n}x{form.element}>
func.func @layer(%x: {given}, %d: !d {{qnt.weight}}) -> !y {{
  %w = qnt.quantize %d {recipe} : (!d) -> !w
  {"%a = qnt.quantize %x : (!x) -> !a" * form.quantizes}
  %y = qnt.matmul {lhs[0]}, %w transpose_rhs {choice} : ({lhs[1]}, !w) -> !y
  return %y : !y
}}
func.func @rounded(%d: !d) -> tensor<{n}x{k}xf32> {{
  %w = qnt.quantize %d {recipe} : (!d) -> !w
  %f = qnt.dequantize %w : (!w) -> tensor<{n}x{k}xf32>
  return %f : tensor<{n}x{k}xf32>
}}
func.func @encode(%x: !x) -> (!a, tensor<{rows}x{k}xf32>) {{
  %a = qnt.quantize %x : (!x) -> !a
  %f = qnt.dequantize %a : (!a) -> tensor<{rows}x{k}xf32>
  return %a, %f : !a, tensor<{rows}x{k}xf32>
}}"""


def build(form: Format, shape: Shape, rows: int | str, kernel: str = "") -> Library:
    library = Library(spell(form, shape, rows, kernel))
    # This loads the kernels, which takes as long as compiling them.
    library.call("rounded_workspace", ctypes.c_void_p(ctypes.addressof(size := ctypes.c_int64())))
    assert size.value >= 0
    return library


@functools.lru_cache(1)
def draw_weights(shape: Shape) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


class Weights:
    """Prepacked copies, which any library of the format and shape can read."""

    def __init__(self, library: Library, shape: Shape) -> None:
        self.library, self.shape = library, shape
        self.copies = [self.prepack()]
        self.bytes: int = library.library.qnt_prepacked_bytes(self.copies[0])
        self.copies += [self.prepack() for _ in range(count_copies(self.bytes) - 1)]
        self.dense = torch.empty(shape, device="cuda")
        library.call("rounded", draw_weights(shape), self.dense)

    def prepack(self) -> ctypes.c_void_p:
        copy = ctypes.c_void_p(self.library.library.qnt_prepacked_create())
        self.library.call("layer_prepack", draw_weights(self.shape), copy)
        return copy

    def close(self) -> None:
        for copy in self.copies:
            self.library.library.qnt_prepacked_destroy(copy)

    def prepare(
        self, form: Format, library: Library, rows: int, dynamic: bool = False
    ) -> Contender | None:
        """Nothing if the result is wrong."""
        n, k = self.shape
        extent = [ctypes.c_void_p(rows)] * dynamic
        dtype = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}[form.element]
        x = torch.randn(rows, k, dtype=dtype, device="cuda")
        y = torch.full((rows, n), torch.nan, dtype=dtype, device="cuda")
        seen, inputs = x.float(), [x]
        if form.activations:
            storage = [torch.empty_like(x), torch.empty_like(x)]
            library.call("encode", x, *extent, *storage, *extent, seen, *extent)
            inputs = inputs if form.quantizes else storage

        def launch(copy: int) -> None:
            library.call("layer_prepacked", self.copies[copy], *inputs, *extent, y, *extent)

        launch(0)
        step = max(rows // 37, 1)
        wanted = seen[::step] @ self.dense.T
        if not (y[::step] - wanted).abs().max() <= wanted.abs().max() / 100 or y.isnan().any():
            return None
        return launch, len(self.copies) if rows < 512 else 2


def prepare_marlin(path: Path, shape: Shape, rows: int) -> Contender:
    kernel = ctypes.CDLL(str(path.resolve()))[
        "_Z11marlin_cudaPKvS0_PvS1_iiiS1_iiP11CUstream_stiiii"
    ]
    n, k = shape
    x = torch.randint(-1, 2, (rows, k), device="cuda").half()
    y, scales = x.new_empty(rows, n), x.new_ones(k // 128, n)
    locks = torch.zeros(n // 8, dtype=torch.int32, device="cuda")

    def run(codes: torch.Tensor) -> None:
        buffers = map(address, (x, codes, y, scales))
        kernel(*buffers, rows, n, k, address(locks), 128, 0, current_stream(), -1, -1, -1, 16)

    # Its codes are weight + 8. Its own order of them doesn't matter to the time.
    codes = torch.full((n, k // 2), 0x99, dtype=torch.uint8, device="cuda")
    run(codes)
    if not (y == x.sum(1, keepdim=True)).all():
        raise SystemExit(f"error: Marlin is wrong on {shape}")
    x.normal_()
    count = count_copies(codes.nbytes) if rows < 512 else 2
    copies = [torch.randint_like(codes, 256) for _ in range(count)]
    return lambda copy: run(copies[copy]), count


@functools.lru_cache(3)
def prepare_peer(name: str, shape: Shape, rows: int) -> Contender:
    n, k = shape
    x, w = torch.randn(rows, k, dtype=torch.bfloat16, device="cuda"), draw_weights(shape)
    one = torch.ones((), device="cuda")
    if name == "int4pack":
        codes = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, device="cuda")
        w = torch._convert_weight_to_int4pack(codes, 8)
        scales = torch.rand(k // 128, n, 2, dtype=torch.bfloat16, device="cuda")
    elif name == "scaled_mm":
        x, w = (x * 64).to(torch.float8_e4m3fn), (w * 64).to(torch.float8_e4m3fn)
    elif name == "int_mm":
        x, w = (x.repeat(-(-32 // rows), 1) * 24).char(), (w * 24).char()
    copies = [w.clone() for _ in range(count_copies(w.nbytes) if rows < 512 else 2)]
    launches: dict[str, Launch] = {
        "bf16": lambda copy: torch.mm(x, copies[copy].T),
        "int4pack": lambda copy: torch._weight_int4pack_mm(x, copies[copy], 128, scales),
        "scaled_mm": lambda copy: torch._scaled_mm(
            x, copies[copy].T, one, one, out_dtype=torch.bfloat16
        ),
        "int_mm": lambda copy: torch._int_mm(x, copies[copy].T),
    }
    return launches[name], len(copies)


def takes(peer: str, shapes: Sequence[Shape]) -> bool:
    return not any(n % MULTIPLES[peer][0] or k % MULTIPLES[peer][1] for n, k in shapes)


def compare_formats(
    names: Iterable[str],
    shapes: Sequence[Shape],
    counts: Sequence[int],
    bandwidth: float,
    marlin: Path | None,
) -> None:
    title = "Matmul, in microseconds for each shape"
    print_heading(
        title, "Weights", "M", "qnt", "of bandwidth, last shape", "peer", "its times", "ratio"
    )
    cases = list(itertools.product(names, shapes, counts))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        built = pool.map(lambda case: build(FORMATS[case[0]], *case[1:]), cases)
    builds = dict(zip(cases, built, strict=True))
    for name in names:
        form = FORMATS[name]
        rivals = [*form.peers, *["humming"] * (HAS_HUMMING and name in LAYERS)]
        rivals = [peer for peer in rivals if takes(peer, shapes)] or ["bf16"]
        times: dict[int, list[list[float]]] = {rows: [] for rows in counts}
        for shape in shapes:
            weights = Weights(builds[name, shape, counts[0]], shape)
            for rows in counts:
                ours = weights.prepare(form, builds[name, shape, rows], rows)
                if not ours:
                    raise SystemExit(f"error: {name} is wrong on {shape} at M={rows}")
                peers = [
                    prepare_marlin(marlin, shape, rows)
                    if marlin and peer == "marlin"
                    else prepare_humming(name, draw_weights(shape), rows, form.quantizes)
                    if peer == "humming"
                    else prepare_peer(peer, shape, rows)
                    for peer in rivals
                ]
                times[rows].append(
                    race(
                        [ours, *peers],
                        rounds=7,
                        launches=32 if rows < 512 else 4,
                    )
                )
            weights.close()
        for rows, table in times.items():
            own, *others = zip(*table, strict=True)
            for peer, theirs in zip(rivals, others, strict=True):
                ratio = statistics.geometric_mean(b / a for a, b in zip(own, theirs, strict=True))
                share = f"{weights.bytes / own[-1] / bandwidth:.0%}"
                print_row(name, rows, list_times(own), share, peer, list_times(theirs), ratio)


def list_times(times: Iterable[float]) -> str:
    return " ".join(f"{time:.1f}" for time in times)


def sweep_rows(names: Iterable[str], shape: Shape) -> None:
    counts = sorted(
        {
            *range(1, 10),
            *(2**p + d for p in range(4, 13) for d in (0, 1)),
            *(3 << p for p in range(2, 11)),
        }
        - {4097}
    )
    print_heading(
        "A dynamic M on {}x{}".format(*shape), "Format", "Swept", "Largest fall", "Size:TMAC/s"
    )
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        libraries = list(pool.map(lambda name: build(FORMATS[name], shape, "?"), names))
    for name, library in zip(names, libraries, strict=True):
        weights, speeds = Weights(library, shape), []
        for rows in counts:
            ours = weights.prepare(FORMATS[name], library, rows, dynamic=True)
            if not ours:
                raise SystemExit(f"error: {name} is wrong at M={rows}")
            speeds.append(rows * shape[0] * shape[1] / race([ours], rounds=3, launches=4)[0] / 1e6)
        fall, where = max(
            (1 - b / a, at) for a, b, at in zip(speeds, speeds[1:], counts[1:], strict=False)
        )
        print_row(
            name,
            "M",
            f"{fall:.0%} at {where}",
            " ".join(f"{c}:{s:.2f}" for c, s in zip(counts, speeds, strict=True)),
        )
        weights.close()


def time_kernels(
    cases: Sequence[tuple[str, Shape, int, Sequence[str]]],
) -> Iterator[list[float]]:
    """For each format, shape and M, the microseconds of kernels such as `batch 16 32 8 4`."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        builds = [
            [pool.submit(build, FORMATS[name], shape, rows, kernel) for kernel in kernels]
            for name, shape, rows, kernels in cases
        ]
    for (name, shape, rows, kernels), futures in zip(cases, builds, strict=True):
        weights, times = Weights(futures[0].result(), shape), []
        for kernel, future in zip(kernels, futures, strict=True):
            ours = weights.prepare(FORMATS[name], future.result(), rows)
            if not ours:
                raise SystemExit(f"error: {name} is wrong on {shape} with '{kernel}'")
            times += race([ours], rounds=3, launches=4)
        weights.close()
        yield times


def tune(cases: Sequence[tuple[str, Shape, int, Sequence[str]]]) -> None:
    for (name, shape, rows, kernels), times in zip(cases, time_kernels(cases), strict=True):
        cells = (f"{k or 'chosen'}: {time:.1f}" for k, time in zip(kernels, times, strict=True))
        print_row(name, "{}x{}".format(*shape), rows, *cells)
