"""Times quantizing on the GPU, beside torch.compile and the card's bandwidth."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from gpu_harness import Launch, Library, print_heading, print_row, race

ROWS, COLUMNS = 16384, 8192
CHECKED_ROWS = 64
GLOBAL_SCALE = 0.003


@dataclass(frozen=True)
class Case:
    """`scale_bytes` is for one row. It is None where one scale serves the whole tensor."""

    preset: str
    code_bytes: int
    scale_bytes: int | None
    options: str = ""
    takes_global: bool = False


CASES = [
    Case("int8", COLUMNS, 4),
    Case("nvfp4", COLUMNS // 2, COLUMNS // 16, "global(%g) scale_rounding = nearest", True),
    Case("mxfp4", COLUMNS // 2, COLUMNS // 32),
    Case("mxfp8", COLUMNS, COLUMNS // 32),
    Case("mxfp6", -(-COLUMNS // 5) * 4, COLUMNS // 32),
    Case("int4", COLUMNS // 2, COLUMNS // 16),
    Case("nf4", COLUMNS // 2, COLUMNS // 16),
    Case("fp8", COLUMNS, None),
    Case("bitnet", COLUMNS // 4, None, "calibration = abs_mean"),
]


def write_program(case: Case, rows: int) -> str:
    given = ", tensor<f32>" * case.takes_global
    return f"""
!x = tensor<{rows}x{COLUMNS}xbf16>
!q = !qnt.tensor<{rows}x{COLUMNS}xf32, #qnt.scheme<{case.preset}>>
func.func @quantize(%x: !x, %g: tensor<f32>) -> !q {{
  %q = qnt.quantize %x {case.options} : (!x{given}) -> !q
  return %q : !q
}}"""


def interpret(case: Case, x: torch.Tensor, count: int) -> list[bytes]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "x.npy", x.view(torch.int16).cpu().numpy().view(np.uint16))
        np.save(folder / "g.npy", np.float32(GLOBAL_SCALE))
        outputs = [folder / f"{index}.npy" for index in range(count)]
        command = ["quant-run", "-", "--entry=quantize", "--target=reference"]
        command += [f"--input={folder}/x.npy", f"--input={folder}/g.npy"]
        command += [f"--output={path}" for path in outputs]
        subprocess.run(command, input=write_program(case, len(x)), text=True, check=True)
        return [np.load(path).tobytes() for path in outputs]


def prepare(case: Case, x: torch.Tensor) -> tuple[Launch, int]:
    """A checked launch, and the bytes that it must read and write. `x` repeats its first rows."""
    library = Library(write_program(case, ROWS))
    given = torch.tensor(GLOBAL_SCALE, device="cuda")
    sizes = [ROWS * case.code_bytes, ROWS * case.scale_bytes if case.scale_bytes else 4]
    sizes += [4] * case.takes_global
    outputs = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]

    def launch(_: int) -> None:
        library.call("quantize", x, given, *outputs)

    launch(0)
    for output, wanted in zip(outputs, interpret(case, x[:CHECKED_ROWS], len(sizes)), strict=True):
        expected = torch.frombuffer(bytearray(wanted), dtype=torch.uint8).cuda()
        if not (output.view(-1, len(wanted)) == expected).all():
            sys.exit(f"error: {case.preset} differs from the interpreter")
    return launch, 2 * x.numel() + sum(sizes)


def quantize_rows(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = x.float().abs().amax(dim=-1, keepdim=True) / 127
    return (x.float() / scales).round().clamp(-127, 127).to(torch.int8), scales


def compare_quantizing(bandwidth: float) -> None:
    title = f"Quantizing {ROWS}x{COLUMNS} of bf16, in microseconds"
    print_heading(title, "Preset", "qnt", "GB/s", "of bandwidth", "torch.compile", "ratio")
    x = torch.randn(CHECKED_ROWS, COLUMNS, device="cuda").bfloat16()
    x = x.repeat(ROWS // CHECKED_ROWS, 1)
    compiled = torch.compile(quantize_rows)
    for case in CASES:
        launch, size = prepare(case, x)
        peers: list[tuple[Launch, int]] = [(lambda _: compiled(x), 1)] * (case.preset == "int8")
        ours, *peer = race([(launch, 1), *peers])
        speed = f"{size / ours / 1000:.0f}", f"{size / ours / bandwidth:.0%}"
        print_row(case.preset, ours, *speed, *((peer[0], peer[0] / ours) if peer else "--"))
