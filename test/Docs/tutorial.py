# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %root
"""The tutorial shows its example file and its commands work."""

import os
import re
import subprocess
import sys
from pathlib import Path

root = Path(sys.argv[1])
page = (root / "docs/tutorial.md").read_text()
assert (root / "docs/examples/float.mlir").read_text() in page

Path("docs").symlink_to(root / "docs")
os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
subprocess.run(["sh", "-exc", "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))], check=True)
