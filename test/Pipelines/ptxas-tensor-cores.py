# REQUIRES: ptxas, numpy
# RUN: %python %s %t
"""The kernels on tensor cores assemble with next to no spills, and `wgmma` stays asynchronous."""

import itertools
import os
import re
import sys
from pathlib import Path

import numpy as np
from commands import run_tool
from programs import Program
from schemes import FLOATS
from tensor_cores import CASES, SCALED

known = re.findall(r"sm_\w+", run_tool("ptxas", "--help").stdout)
others = itertools.cycle(["sm_80", "sm_89", "sm_90", "sm_100a", "sm_120a"])
source, ptx = Path(f"{sys.argv[1]}.mlir"), Path(f"{sys.argv[1]}.ptx")
for (name, (lhs_kind, scheme)), other in zip(CASES.items(), others, strict=False):
    program, is_plain = Program(), isinstance(lhs_kind, str)
    rhs = program.quantize(program.argument(np.zeros((4096, 2048), "f4"), weight=True), scheme)
    for rows in (1, 16, 2048):
        lhs = program.argument(np.zeros((rows, 2048), FLOATS[lhs_kind if is_plain else "f32"]))
        lhs = lhs if is_plain else program.quantize(lhs, lhs_kind)
        program.returns(program.matmul(lhs, rhs, (rows, 4096), element="bf16"))
    source.write_text(str(program))
    chips = {"sm_90a", "sm_89" if "fp8" in name else other}
    for chip in chips | ({"sm_100a", "sm_120a"} if name == "nvfp4 f16" else set()):
        run_tool(
            "quant-compile", source, "--target=cuda", "--emit=ptx", f"--chip={chip}", "-o", ptx
        )
        assert "mma.sync" in ptx.read_text(), (name, chip)
        assert ("wgmma" in ptx.read_text()) == (chip == "sm_90a"), name
        if name == "nvfp4 f16" and chip in ("sm_100a", "sm_120a"):
            assert "cvt.rn.f16x2.e2m1x2" in ptx.read_text(), chip
            assert "cvt.rn.satfinite.e2m1x2.f32" in ptx.read_text(), chip
        if chip in known:
            report = run_tool("ptxas", "-v", f"-arch={chip}", ptx, "-o", os.devnull).stderr
            assert max(map(int, re.findall(r"(\d+) bytes spill st", report))) <= 64, (name, chip)
            assert "serialized" not in report, (name, report)

for name, scheme in SCALED.items():
    program = Program()
    rhs = program.quantize(program.argument(np.zeros((4096, 2048), "f4"), weight=True), scheme)
    for rows in (1, 2048):
        lhs = program.quantize(program.argument(np.zeros((rows, 2048), "f4")), scheme)
        program.returns(program.matmul(lhs, rhs, (rows, 4096)))
    source.write_text(str(program))
    run_tool("quant-compile", source, "--target=cuda", "--emit=ptx", "--chip=sm_120a", "-o", ptx)
    assert "block_scale" in ptx.read_text(), name
    if "sm_120a" in known:
        run_tool("ptxas", "-arch=sm_120a", ptx, "-o", os.devnull)
