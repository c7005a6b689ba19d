# RUN: %python %s %S/Inputs/ops-v1.mlirbc %t
# RUN: not quant-opt %t 2>&1 | FileCheck %s
# CHECK: the file has qnt format version 100, but this quant-mlir reads up to version
"""Raises the version in a copy of some bytecode."""

import sys
from pathlib import Path


def section(version):
    """A dialect's version section: its number, then its length and content as varints."""
    return bytes([7, 1 << 1 | 1, version << 1 | 1])


original = Path(sys.argv[1]).read_bytes()
Path(sys.argv[2]).write_bytes(original.replace(section(1), section(100), 1))
