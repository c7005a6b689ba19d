"""The main loops of tests: over targets, and over seeds."""

import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def targets():
    """The sets of quant-run flags on the command line, one for each argument."""
    assert sys.argv[1:], "expected targets on the command line; with none, nothing is tested"
    return [shlex.split(argument) for argument in sys.argv[1:]]


def draw_targets(rng):
    """One target for a seed, or all with QNT_SLOW. A GPU is always among them."""
    chosen = targets()[rng.integers(len(targets()))]
    return [
        flags
        for flags in targets()
        if flags == chosen or "--target=cuda" in flags or "QNT_SLOW" in os.environ
    ]


def multiplies_pairs(flags):
    """Whether the target is this CPU, and takes `vdpbf16ps` for many rows of `bf16`."""
    is_native = all(
        flag == "--cpu=native" for flag in flags if not flag.startswith(("--threads", "--host"))
    )
    return is_native and {"avx512_bf16", "sse4a"} <= set(Path("/proc/cpuinfo").read_text().split())


def run_cases(namespace):
    """Calls each `case_` function with each set of flags."""
    cases = {name: case for name, case in namespace.items() if name.startswith("case_")}
    assert cases, "found no case_ function"
    for name, case in cases.items():
        for flags in targets():
            print(name, *flags, flush=True)
            case(flags)


def sweep(check, default_count):
    """Calls `check(rng)` for QNT_SEEDS (FIRST:END) or else the first few seeds.

    With QNT_SHARD=I/N, which lit sets, it takes only every Nth of them.
    """
    first, end = map(int, os.environ.get("QNT_SEEDS", f"0:{default_count}").split(":"))
    assert first < end, "QNT_SEEDS holds no seed"
    shard, shards = map(int, os.environ.get("QNT_SHARD", "1/1").split("/"))
    seeds = range(first + shard - 1, end, shards)

    def attempt(seed):
        try:
            check(np.random.default_rng(seed))
        except AssertionError as error:
            print(f"FAILED with QNT_SEEDS={seed}:{seed + 1}: {error}", file=sys.stderr)
            return False
        return True

    with ThreadPoolExecutor(int(os.environ.get("QNT_JOBS", "1"))) as pool:
        passed = sum(pool.map(attempt, seeds))
    print(f"{passed} of {len(seeds)} programs agree")
    sys.exit(passed != len(seeds))
