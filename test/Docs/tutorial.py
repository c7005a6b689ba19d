# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %root
"""The tutorial shows its example file and its commands work. No page has a dead link."""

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

for path in [root / "README.md", *root.glob("docs/*.md")]:
    for name, anchor in re.findall(r"\]\(([\w./]+)#?([\w-]*)\)", path.read_text()):
        headings = re.findall(r"^#+ (.*)", (path.parent / name).read_text(), re.MULTILINE)
        assert not anchor or anchor in (h.lower().replace(" ", "-") for h in headings), (path, name)
