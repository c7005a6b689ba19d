# REQUIRES: numpy
# RUN: %python %s
"""A mutated program is either refused at a place in its text, or compiles and runs."""

import re
import tempfile
from pathlib import Path

from cases import sweep
from commands import attempt
from draw import pick
from generator import draw_program
from schemes import BITS, FLOATS, SCALES

NUMBERS = ["0", "1", "2", "3", "16", "33", "-1", "?", "*", "4294967296", "9223372036854775807"]
KINDS = [
    list(BITS),
    [*SCALES, *FLOATS, "i1", "i8", "i32", "i64", "index"],
    ["native", "widened", "packed_u32", "packed_native", "packed_base3"],
    ["min_max", "abs_mean", "mx_floor"],
    ["zero_point", "offset", "symmetric"],
    ["pack", "unpack", "reshape", "expand", "dequantize", "cast", "select", "gather"],
    ["matmul", "ternary_matmul"],
    ["transpose_rhs", ""],
]


def mutate(rng, text):
    words = r"%\w+|(?<![\d.])\d+(?=[x\]>, ])|\?|\*|" + "|".join(w for k in KINDS for w in k if w)
    found = pick(rng, [m for m in re.finditer(words, text) if len(m[0]) < 30])
    if found[0].startswith("%"):
        return text[: found.start()] + pick(rng, re.findall(r"%\w+", text)) + text[found.end() :]
    # Upstream's parser crashes on anything but an integer there.
    is_axis = re.search(r"(dimensions|permutation) = \[[\d, ]*$", text[: found.start()])
    numbers = [n for n in NUMBERS if not is_axis or n not in "?*"]
    word = pick(rng, next((kind for kind in KINDS if found[0] in kind), numbers))
    # A change to one use of a type gets no further than the parser.
    for whole in re.finditer(r"!qnt\.tensor<.*?>>(?=[,) \n])|tensor<[^<>]*>", text):
        if whole.start() <= found.start() < whole.end():
            changed = text[whole.start() : found.start()] + word + text[found.end() : whole.end()]
            return text.replace(whole[0], changed)
    return text[: found.start()] + word + text[found.end() :]


def run(*command):
    done = attempt(*command, timeout=120)
    assert done.returncode in (0, 1), f"{command[0]}: {done.returncode}\n{done.stderr[:2000]}"
    assert done.returncode == 0 or "error: " in done.stderr, done.stderr
    return done


def check(rng):
    program = draw_program(rng)
    with tempfile.TemporaryDirectory() as folder:
        command = program.command(Path(folder))
        source, compiled = command[1], 0
        for _ in range(12):
            text = mutate(rng, str(program))
            source.write_text(text)
            try:
                done = run("quant-opt", source)
                if done.returncode == 0 and compiled < 2:
                    compiled += 1
                    target = pick(rng, ["cpu", "cuda"])
                    done = run("quant-compile", source, f"--target={target}", "-o", f"{folder}/o")
                    run(*command, f"--target={pick(rng, ['cpu', 'reference'])}")
                assert done.returncode == 0 or re.search(r"mlir:\d+:\d+: error", done.stderr), done
            except AssertionError as error:
                raise AssertionError(f"{error}\n{text}") from None


sweep(check, 25)
