# RUN: %python %s %root
"""Each pass is named in a RUN line of a test that checks its output or its diagnostics."""

import re
import sys
from pathlib import Path

CHECKS = re.compile("FileCheck|verify-diagnostics")
root = Path(sys.argv[1])
passes = re.findall(r"^### `-(qnt-[\w-]+)`", (root / "docs/passes.md").read_text(), re.M)
texts = (path.read_text() for path in (root / "test").rglob("*.mlir"))
commands = "\n".join(re.findall("RUN" + ":.*", "\n".join(t for t in texts if CHECKS.search(t))))
assert passes
missing = set(passes) - set(re.findall(r"qnt-[\w-]+", commands))
sys.exit(f"no FileCheck test runs {sorted(missing)}" if missing else None)
