# REQUIRES: numpy
# RUN: %python %s %targets
"""Values beside a table's thresholds, where an estimate can't settle the entry."""

import numpy as np
from cases import run_cases
from compare import assert_same_bits
from programs import Program
from schemes import Scheme

rng = np.random.default_rng(0)
program = Program()
even = np.linspace(-1, 1, 16, dtype=np.float32)
for table in even, np.sin(even * 1.2) / np.sin(1.2), np.sinh(even) / np.sinh(1), even**3:
    entries = table.astype(np.float32)
    # A block has its largest value, one near a threshold, and others that are certain.
    x = rng.choice(entries, (4096, 64))
    x[:, 0] = 1
    thresholds = rng.choice((entries[1:] + entries[:-1]) / 2, len(x))
    distances = rng.choice([-1, 0, 1], len(x)) * 2.0 ** rng.uniform(-25, -12, len(x))
    x[np.arange(len(x)), rng.integers(1, 64, len(x))] = thresholds + distances
    x *= 2.0 ** rng.uniform(-20, 20, (len(x), 1))
    scheme = Scheme("u4", (64,), mode="lookup", table=tuple(entries))
    program.returns(program.quantize(program.argument(x), scheme))
expected = program.reference()


def case_codes(flags):
    assert_same_bits(program.run(*flags), expected)


run_cases(globals())
