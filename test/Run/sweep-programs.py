# REQUIRES: numpy
# RUN: %python %s %targets --target=portable
"""Compares whole random programs with the interpreter, each on one of the targets."""

import tempfile
from pathlib import Path

import numpy as np
from draw import pick, sweep
from generator import draw_program
from programs import assert_same_bits, targets


def without_payloads(arrays):
    """Upstream's arithmetic may give any NaN."""
    return [np.where(a != a, np.array(np.nan, a.dtype), a) if (a != a).any() else a for a in arrays]


def check(rng):
    program, flags = draw_program(rng), pick(rng, targets())
    if flags[0].startswith("--cpu"):
        flags = [*flags, f"--threads={pick(rng, [1, 2, 3, 7])}"]
    try:
        assert_same_bits(*map(without_payloads, (program.run(*flags), program.reference())))
    except AssertionError as error:
        command = program.command(Path(tempfile.mkdtemp(prefix="qnt-failure-")))
        cause = str(error).split("\nfunc.func")[0]
        raise AssertionError(f"{cause}\n{' '.join(map(str, command + flags))}") from None


sweep(check, 150)
