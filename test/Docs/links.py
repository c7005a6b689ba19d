# RUN: %python %s %root
"""No page has a dead link."""

import re
import sys
from pathlib import Path

root = Path(sys.argv[1])
for path in [root / "README.md", *root.glob("docs/*.md")]:
    for name, anchor in re.findall(r"\]\(([\w./]+)#?([\w-]*)\)", path.read_text()):
        headings = re.findall(r"^#+ (.*)", (path.parent / name).read_text(), re.MULTILINE)
        anchors = (re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings)
        assert not anchor or anchor in anchors, (path, name)
