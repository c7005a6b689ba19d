# RUN: %python %s %root
"""Each pass and pipeline, alone on each input of the tests, succeeds or reports an error."""

import re
import sys
from pathlib import Path

from commands import attempt


def run(*flags, text=""):
    return attempt("quant-opt", *flags, input=text)


passes = sorted(set(re.findall(r"--qnt-[\w-]+", run("--help").stdout)))
inputs = sorted(Path(sys.argv[1]).glob("[dt][oe]*/**/*.mlir"))
assert len(passes) > 25 and len(inputs) > 25
whole = "\n// -----\n".join(path.read_text() for path in inputs)
# What the pipelines leave is input too.
layer = Path(sys.argv[1], "docs/examples/bitnet.mlir").read_text()
for pipeline in ("--qnt-to-llvm", "--qnt-to-nvvm", "--qnt-to-linalg"):
    dumps = run(pipeline, "--mlir-print-ir-after-all", "--mlir-print-ir-after-change", text=layer)
    whole += re.sub(r"// -----// IR Dump.*", "\n// -----\n", dumps.stderr)

failures = []
for name in passes:
    done = run(name, "--split-input-file", "-o", "/dev/null", text=whole)
    if done.returncode not in (0, 1):
        failures.append(name)
        print(name, done.returncode, done.stderr.split("PLEASE")[0][-300:], sep="\n")
sys.exit(", ".join(failures) or None)
