# REQUIRES: numpy
# UNSUPPORTED: asan
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %root %build
"""Upstream's tools finish and run what --qnt-to-kernels gives, as docs/hosts.md shows."""

import os
import re
import sys
from pathlib import Path

import numpy as np
from attention import add_attention
from commands import attempt, run_tool
from programs import Program
from schemes import INT4, INT8

root, build = map(Path, sys.argv[1:])
Path("docs").symlink_to(root / "docs")
Path("build").symlink_to(build)
guide = (root / "docs/hosts.md").read_text()
(commands,) = re.findall(r"```bash\n(.*?)```", guide, re.DOTALL)
environment = os.environ | {"LIB": run_tool("llvm-config", "--libdir").stdout.strip()}
assert run_tool("sh", "-ec", commands, env=environment).stdout.count("2048") == 4
kernels = Path("kernels.mlir").read_text()
assert all(part in kernels for part in ("@layer_prepack(", "@layer_prepacked(", "vector<"))

(plugin,) = re.findall(r"```\n(mlir-opt --load.*?)\n```", guide, re.DOTALL)
text = run_tool("sh", "-ec", plugin + " docs/examples/float.mlir").stdout
assert "scf.forall" in text and "linalg.matmul" not in text, text

# A bad index stops the host before any memory is touched.
Path("bad.mlir").write_text("""func.func @main() -> f32 {
  %zero = arith.constant 0 : index
  %table = tensor.empty() : tensor<3xf32>
  %at = arith.constant dense<3> : tensor<1xi32>
  %row = qnt.select %table, %at axis = 0 : (tensor<3xf32>, tensor<1xi32>) -> tensor<1xf32>
  %y = tensor.extract %row[%zero] : tensor<1xf32>
  return %y : f32
}""")
bad = commands.replace("docs/examples/host.mlir", "bad.mlir").replace("=void", "=f32")
done = attempt("stdbuf", "-o0", "sh", "-ec", bad, env=environment)
assert done.returncode and "is out of range" in done.stdout, done

# Unknown ops stay, and a GPU's kernels reach PTX.
p = Program()
x = p.upstream('"host.make"() : () -> $T', (40, 256))
w = p.quantize(p.argument(np.ones((64, 256), "f4"), weight=True), INT4)
cache = p.argument(np.ones((1, 2, 512, 64), "f2"))
operands = [p.argument(np.ones((1, 4, 1, 64), "f2")), cache, cache]
lengths = {"lengths": p.argument(np.int32(5))}
p.returns(p.matmul(p.quantize(x, INT8), w, (40, 64)), add_attention(p, operands, lengths))
unknown = "--allow-unregistered-dialect"
text = run_tool("quant-opt", unknown, "--qnt-to-kernels=chip=sm_90", input=str(p)).stdout
assert '"host.make"' in text and "gpu.launch_func" in text
lowering = "builtin.module(gpu.module(convert-scf-to-cf,convert-gpu-to-nvvm,"
lowering += "reconcile-unrealized-casts),gpu-module-to-binary{format=isa})"
assert "mma.sync" in run_tool("mlir-opt", unknown, f"--pass-pipeline={lowering}", input=text).stdout
