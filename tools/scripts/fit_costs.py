"""Measures the constants of lib/Kernel/CPU/Costs.h or lib/Kernel/GPU/Costs.h on this machine.

The tools must be on the path. `gpu` needs PyTorch with CUDA.
"""

from __future__ import annotations

import argparse
import itertools
import re
import statistics
import subprocess

FEW = '<family = "dot", rows = 4, columns = 16', '<family = "lookup", rows = 1, columns = 32'
TABLE = ', up_to = 1>, <family = "table">'
# The constant, the suite and its case, and the plans for few rows and for many.
CROSSINGS = [
    ("tableBeatsDot", "matmul", "ternary x int8", FEW[0] + ">", FEW[0] + TABLE),
    ("tableBeatsLookup", "matmul", "ternary x f32", FEW[1] + ">", FEW[1] + TABLE),
    ("stagingBeatsDecoding", "floats", "plain f32", '<family = "decoding">', '<family = "staged">'),
]
COUNTS = [2, 3, 4, 5, 6, 8, 10, 12, 15, 16]


def measure_cpu(suite: str, case: str, kernels: str) -> dict[int, float]:
    """The speed at each count of rows."""
    fuses = ", quantizes_lhs = true" * ("int8" in case)
    command = ["quant-bench", f"--suite={suite}", f"--case={case}", "--shape=4096x4096"]
    command += [f"--plan=#qnt.plan<[{kernels}]{fuses}>", "--rounds=5"]
    command += [f"--rows={rows}" for rows in COUNTS]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    speeds: dict[int, list[float]] = {}
    for rows, speed in re.findall(rf"\| {case}.*M=(\d+) *\|(?: \d+x\d+ *\|)? *([\d.]+)", table):
        speeds.setdefault(int(rows), []).append(float(speed))
    return {rows: statistics.geometric_mean(values) for rows, values in speeds.items()}


def fit_cpu() -> None:
    for name, suite, case, few, many in CROSSINGS:
        before, after = (measure_cpu(suite, case, kernels) for kernels in (few, many))
        ratios = {rows: after[rows] / before[rows] for rows in COUNTS}
        last_loss = max((rows for rows in COUNTS if ratios[rows] < 1), default=1)
        print(f"{name} = {last_loss + 1}", *(f"{r}:{ratio:.2f}" for r, ratio in ratios.items()))


def fit_gpu(megahertz: float) -> None:
    import torch
    from gpu_matmul import time_kernels, tune

    multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count
    short, long = 2048, 8192

    def fit_tiles(family: str, name: str, heights: list[int]) -> None:
        """One wave of tiles at two lengths of K gives the cycles of a stage, and of the rest."""
        cases = [
            (name, (128 * multiprocessors, k), rows, [f"{family} {rows} 128 8 1"])
            for rows, k in itertools.product(heights, (short, long))
        ]
        cycles = [times[0] * megahertz for times in time_kernels(cases)]
        k_per_stage = 128 if name == "int8" else 64
        pairs = list(zip(cycles[::2], cycles[1::2], strict=True))
        stages = [(b - a) * k_per_stage / (long - short) for a, b in pairs]
        rests = [a - (b - a) * short / (long - short) for a, b in pairs]
        for what, values in ("a stage", stages), ("the rest", rests):
            slope, intercept = statistics.linear_regression(heights, values)
            print(f"{family}, {name}, {heights}: {what} is {intercept:.0f} + {slope:.1f} a row")

    fit_tiles("warpgroup", "int4/128", [192, 224, 256])
    for name in ("int4/128", "int8"):
        fit_tiles("warpgroup", name, [32, 64, 96])
    fit_tiles("prefill", "int4/128", [32, 64, 96, 128])

    shape = (32 * multiprocessors, long)
    for name in ("int4/128", "int8"):
        ((time,),) = time_kernels([(name, shape, 128, ["batch 32 32 4 2"])])
        print(f"batch, {name}: {4 * 32 * long / (time * megahertz):.0f} weights a cycle")
    tilings = list(itertools.product((16, 32), (4, 8, 16), (1, 2, 4)))
    tune(
        [
            (name, shape, rows, ["", *("batch {} {} {} {}".format(rows, *t) for t in tilings)])
            for name, rows in itertools.product(("int4/128", "int8"), (1, 16))
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machine", choices=["cpu", "gpu"])
    parser.add_argument("--megahertz", type=float, default=1755, help="the GPU's clock under load")
    options = parser.parse_args()
    if options.machine == "cpu":
        fit_cpu()
    else:
        fit_gpu(options.megahertz)


if __name__ == "__main__":
    main()
