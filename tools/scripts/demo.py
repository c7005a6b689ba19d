"""Takes a BitNet layer through the whole pipeline, and runs it."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

LAYER = Path(__file__).resolve().parents[2] / "docs" / "examples" / "bitnet.mlir"
LAYER_SHAPE = (6912, 2560)

IDENTITY = "func.func @main(%w: tensor<?x?xf32>) -> tensor<?x?xf32> {return %w : tensor<?x?xf32>}"
PACK = """
func.func @pack(%w: !w) -> !packed {
  %p = qnt.quantize %w : (!w) -> !packed
  return %p : !packed
}
"""


class ToolError(Exception):
    """A tool's own message."""


def tool(*command: str | Path, text: str = "") -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ToolError(done.stderr.strip())
    return done


def show(title: str, text: str) -> None:
    print(f"\n== {title}\n")
    for line in text.strip("\n").splitlines():
        print("  " + (line if len(line) <= 116 else line[:113] + "..."))


def shorten(ir: str) -> str:
    """Spells the two schemes as their presets."""
    ir = re.sub(r"value = q2s, level = tensor, scale = f32, store = packed_u32", "bitnet", ir)
    return re.sub(r"value = q8s, level = block<\[\*]>, scale = f32, store = native", "int8", ir)


def excerpt(text: str, pattern: str, lines: int) -> str:
    """Some lines from the last stretch that matches."""
    every = [line.strip().expandtabs(1) for line in text.splitlines()]
    last = max((i for i, line in enumerate(every) if re.search(pattern, line)), default=lines)
    return "\n".join(["...", *every[max(last + 1 - lines, 0) : last + 1], "..."])


def show_pipeline(layer: str) -> None:
    show("The layer", layer)
    passes = ["--canonicalize", "--qnt-select-kernels", "--qnt-explain"]
    done = tool("quant-opt", *passes, "--qnt-hoist-weights=keep-original=false", text=layer)
    show("Verified, with a kernel chosen and the weights' work moved to load", shorten(done.stdout))
    for remark in re.findall(r"remark: (.*)", done.stderr):
        print(f"\n  Kernel: {remark}")
    llvm = tool("quant-compile", "-", "--emit=llvm", text=layer).stdout
    inner = r"call .*(vpdpbusd|pmadd\.?ub)|mul .*<8 x i16>"
    show("The inner loop in LLVM IR, for this CPU", excerpt(llvm, inner, 8))
    ptx = tool("quant-compile", "-", "--target=cuda", "--emit=ptx", text=layer).stdout
    show("The same in PTX, by way of NVVM", excerpt(ptx, r"mma\.sync", 8))


def time_scalar_loop(n: int, k: int) -> float:
    """In microseconds."""
    table = tool(
        "quant-bench", f"--shape={n}x{k}", "--suite=presets", "--case=bitnet", "--rounds=1"
    ).stdout
    (speed,) = re.findall(r"which reaches ([\d.]+)", table)
    return n * k / float(speed) / 1000


def run_demo(folder: Path, source: str | None) -> None:
    rng = np.random.default_rng(0)
    w, x, y, codes = (folder / f"{name}.npy" for name in ("w", "x", "y", "codes"))
    if source:
        flags = ["--target=reference", f"--input={source}", f"--output={w}"]
        tool("quant-run", "-", *flags, text=IDENTITY)
    else:
        np.save(w, rng.standard_normal(LAYER_SHAPE, np.float32) * np.float32(0.02))
    n, k = np.load(w, mmap_mode="r").shape
    if n * k == 0:
        raise ToolError(f"error: expected a matrix with elements, but '{source}' is {n}x{k}")
    np.save(x, rng.standard_normal((1, k), np.float32))
    extents = {str(old): str(new) for old, new in zip(LAYER_SHAPE, (n, k), strict=True)}
    layer = re.sub("|".join(extents), lambda found: extents[found[0]], LAYER.read_text())
    show_pipeline(layer)

    outputs = [f"--output={codes}", f"--output={folder}/scale.npy"]
    tool("quant-run", "-", "--entry=pack", f"--input={w}", *outputs, text=layer + PACK)
    before, after = 4 * n * k, np.load(codes).nbytes + 4
    sizes = f"{before:,} bytes of f32 become {after:,}: {8 * after / (n * k):.2f} bits a weight"
    show(f"Size of the {n}x{k} weights", sizes)

    def run(*flags: str) -> str:
        files = [f"--input={x}", f"--input={w}", f"--output={y}"]
        return tool("quant-run", "-", "--entry=layer", *files, *flags, text=layer).stdout

    run("--target=reference")
    expected, scalar = np.load(y), time_scalar_loop(n, k)
    rows = [f"{'':16}{'microseconds':>12}{'speedup':>10}   largest error against the interpreter"]
    rows.append(f"{'scalar loop':16}{scalar:12.1f}{1:9}x")
    targets = {"CPU, 1 thread": "--threads=1", "CPU, all cores": "--cpu=native"}
    for name, flag in (targets | {"GPU": "--target=cuda"}).items():
        try:
            time = json.loads(run(flag, "--bench"))["median_us"]
        except ToolError as error:
            if "no GPU" not in str(error):
                raise
            rows.append(f"{name:16}{'none here':>12}")
            continue
        share = np.abs(np.load(y) - expected).max() / (np.abs(expected).max() or 1)
        rows.append(
            f"{name:16}{time:12.1f}{scalar / time:9.0f}x   {share:.1e} of the largest output"
        )
    show("Speed and error, with the weights in cache", "\n".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev demo", description=__doc__)
    parser.add_argument("--input", help="the weights: FILE.safetensors:TENSOR or FILE.npy")
    source = parser.parse_args().input
    try:
        with tempfile.TemporaryDirectory() as folder:
            run_demo(Path(folder), source)
    except ToolError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
