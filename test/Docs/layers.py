# RUN: %python %s %root
"""Each layer includes only those above it in the table of docs/architecture.md.

Installed headers include no private one.
"""

import re
import sys
from pathlib import Path

root = Path(sys.argv[1])
table = (root / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
layers = [
    n for row in re.findall(r"^\| (`.*?) \|", table, re.M) for n in re.findall("`(.*?)`", row)
]
# The oracle shares no code with what it judges, and the runtime needs only C's library.
FORBIDDEN = {
    "Runtime": r"llvm/|mlir/",
    "Format": r"mlir/(IR|Dialect)/",
    "Reference": r"mlir/(IR|Dialect)/",
    "Kernel": r"Reference/",
}


def find_layer(path):
    """Public headers of the dialect have a shorter path than its sources."""
    path = re.sub(r"^Dialect/(IR|Transforms)/", r"Dialect/Qnt/\1/", path.removeprefix("qnt/"))
    return next((name for name in layers if path.startswith(f"{name}/")), None)


wrong = []
for folder in (root / "lib", root / "include/qnt"):
    for path in (p for p in folder.glob("*/**/*") if p.suffix in (".h", ".cpp")):
        own = find_layer(str(path.relative_to(folder)))
        for name in re.findall(r'^#include "(.*)"', path.read_text(), re.M):
            used = find_layer(name) or own
            is_private = not re.match("qnt/|mlir(-c)?/|llvm/", name)
            if (
                layers.index(used) > layers.index(own)
                or re.match(FORBIDDEN.get(own, "$"), name)
                or name.startswith("../")
                or (is_private and folder.name == "qnt")
            ):
                wrong.append(f"{path} includes {name}")
sys.exit("\n".join(wrong) or None)
