# REQUIRES: ptxas, numpy
# RUN: %python %s %root/docs/examples/bitnet.mlir %t
"""The PTX assembles without spills, on each chip that both we and this ptxas know."""

import re
import sys
from pathlib import Path

import numpy as np
from attention import add_attention
from commands import run_tool
from layouts import Move
from programs import Program
from schemes import FLOATS, NVFP4, TERNARY, Scheme
from updates import add_update

layer, scratch = sys.argv[1:]

program = Program()
w = program.argument(np.zeros((64, 64), np.float32), dynamic=(0, 1), weight=True)
x = program.argument(np.zeros((64, 64), np.float16), dynamic=(0, 1))
wide = program.quantize(w, Scheme("q2s", (64,), "widened"))
packed = program.change_store(wide, Scheme("q2s", (64,), axis=-2))
program.returns(program.dequantize(wide), program.matmul(x, packed, (None, None), False))
nvfp4 = program.quantize(w, NVFP4)
rows = program.move(
    Move("select", "axis = 0", None, indices=np.int32([0])), [nvfp4], (1, None), nvfp4.scheme
)
codes = program.quantize(w, TERNARY)
program.returns(
    rows, program.move(Move("permute", "axes = [1, 0]", None), [codes], (None, None), codes.scheme)
)
program.returns(*program.emit(f"argmax {rows.name} axis = 1", [rows], ((1, 1), "i32")))
product = program.matmul(x, nvfp4, (None, None))
program.returns(program.upstream(f"math.tanh {product.name} : $T", product.shape))
program.returns(program.cast(w, "f8E4M3FN"))
six_bits = program.argument(FLOATS["f6E2M3FN"](1), is_scalar=True)
program.returns(program.fill(six_bits, (100,), "f6E2M3FN"))
heads, length = program.argument(np.zeros((1, 2, 8, 64), "f4"), (2,)), program.argument(np.int32(0))
cache = add_update(program, program.quantize(heads, NVFP4), heads, length, 2)
program.returns(
    add_attention(
        program,
        [program.cast(heads, "bf16"), cache, heads],
        {"lengths": length},
        {"causal": "true"},
    )
)
Path(f"{scratch}.mlir").write_text(str(program))

known = re.findall(r"sm_\w+", run_tool("ptxas", "--help").stdout)
refusal = run_tool("quant-compile", layer, "--emit=llvm", "--chip=none", expect_failure=True)
chips = [chip for chip in re.findall(r"sm_\w+", refusal.stderr) if chip in known]
assert chips
for chip in chips:
    for source in (layer, f"{scratch}.mlir"):
        flags = ["--target=cuda", "--emit=ptx", f"--chip={chip}"]
        run_tool("quant-compile", source, *flags, "-o", f"{scratch}.ptx")
        report = run_tool(
            "ptxas", "-v", f"-arch={chip}", f"{scratch}.ptx", "-o", f"{scratch}.cubin"
        )
        assert max(map(int, re.findall(r"(\d+) bytes spill st", report.stderr))) <= 8, report.stderr
