# REQUIRES: torch-extras
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s %root && cd .. && rm -rf %t
# RUN: %torch_python %root/tools/scripts/demo_model.py --prompt="What is the capital of France?" \
# RUN:   --model=HuggingFaceTB/SmolLM2-135M-Instruct --tokens=12 | FileCheck %s
# CHECK: Paris
# CHECK: quant-mlir {{.*}} tokens a second
# CHECK: PyTorch {{.*}} tokens a second
"""The tutorial's model answers, in Python and in C, and the guide's export runs."""

import re
import sys
from pathlib import Path

import numpy as np
from commands import run_tool

root = Path(sys.argv[1])
Path("docs").symlink_to(root / "docs")


def find_last(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (root / page).read_text(), re.DOTALL)[-1]


names = {}
exec(find_last("docs/tutorial.md", "python"), names)
printed = run_tool("sh", "-ec", find_last("docs/tutorial.md", "bash")).stdout
assert "Paris" in names["tokenizer"].decode(list(map(int, printed.split())))

exec(find_last("docs/models.md", "python"), names)
run_tool("sh", "-ec", find_last("docs/models.md", "sh"))
expected = names["model"](names["ids"]).logits.detach().numpy()
assert np.load("logits.npy")[0, -1].argmax() == expected[0, -1].argmax()
assert Path("model.prepacked").stat().st_size < 150e6
