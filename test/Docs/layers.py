# RUN: %python %s %root
"""Each layer includes only those above it in the table of docs/architecture.md."""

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
    "Codegen": r"qnt/Reference/",
}


def find_layer(path):
    (layer,) = (name for name in layers if path.startswith(f"{name}/"))
    return layer


wrong = []
for folder in (root / "lib", root / "include/qnt"):
    for path in (p for p in folder.glob("*/**/*") if p.suffix in (".h", ".cpp")):
        own = find_layer(str(path.relative_to(folder)))
        for name in re.findall(r'^#include "(.*)"', path.read_text(), re.M):
            if name.startswith("../"):
                name = f"qnt/{(path.parent / name).resolve().relative_to(folder.resolve())}"
            used = find_layer(name[4:]) if name.startswith("qnt/") else own
            if layers.index(used) > layers.index(own) or re.match(FORBIDDEN.get(own, "$"), name):
                wrong.append(f"{path} includes {name}")
sys.exit("\n".join(wrong) or None)
