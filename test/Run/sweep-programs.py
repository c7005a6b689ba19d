# REQUIRES: numpy
# RUN: %python %s %targets --target=portable
"""Compares whole random programs with the interpreter, each on one of the targets."""

import tempfile
from pathlib import Path

from cases import sweep, targets
from compare import assert_same_bits, without_payloads
from draw import pick
from generator import draw_program


def check(rng):
    program, flags = draw_program(rng), pick(rng, targets())
    # Constants are as wild as arguments.
    flags = [*flags, "--allow-loss"]
    if flags[0].startswith("--cpu"):
        flags = [*flags, f"--threads={pick(rng, [1, 2, 3, 7])}"]
    try:
        assert_same_bits(*map(without_payloads, (program.run(*flags), program.reference())))
    except AssertionError as error:
        command = program.command(Path(tempfile.mkdtemp(prefix="qnt-failure-")))
        cause = str(error).split("\nfunc.func")[0]
        raise AssertionError(f"{cause}\n{' '.join(map(str, command + flags))}") from None


sweep(check, 150)
