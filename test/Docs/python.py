# REQUIRES: numpy, python-package
# RUN: rm -rf %t && mkdir %t && cd %t && %preload %python %s %root
"""The example of the Python page runs, and its assertions hold."""

import sys
from pathlib import Path

example = Path(sys.argv[1], "docs/python.md").read_text().split("```python\n")[1].split("```")[0]
assert "assert" in example
exec(example)
