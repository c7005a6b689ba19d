# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""Text that crashes upstream's parsers and verifiers is an error, from a file or a pipe."""

from pathlib import Path

from commands import assert_refused
from malformed import CRASHERS

Path("out.mlir").write_text("earlier")
for text in CRASHERS:
    Path("in.mlir").write_text(text)
    for tool, *flags in [
        ["quant-opt", "-o", "out.mlir"],
        ["quant-compile", "--emit=asm", "-o", "out.mlir"],
        ["quant-run"],
    ]:
        assert_refused("error: ", tool, "in.mlir", *flags)
        assert_refused("error: ", tool, "-", *flags, input=text)
