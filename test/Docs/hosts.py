# REQUIRES: torch-extras
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s %root && rm -rf %t
"""The guide's commands work, and both routes give PyTorch's logits."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import qnt
import torch
import transformers
from commands import run_tool

root = Path(sys.argv[1])
Path("docs").symlink_to(root / "docs")
printed = {}
for block in re.findall(r"```sh\n(.*?)```", (root / "docs/hosts.md").read_text(), re.DOTALL):
    for program, *arguments in map(shlex.split, block.splitlines()):
        beside = Path(sys.executable).with_name(program)
        printed[program] = run_tool(beside if beside.exists() else program, *arguments).stdout

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
for layer in model.modules():
    if isinstance(layer, torch.nn.Linear):
        layer.weight = torch.nn.Parameter(qnt.quantize(layer.weight.detach(), "int4").dequantize())
expected = model(torch.from_numpy(np.load("ids.npy"))).logits.detach().numpy()
for path in ("logits.npy", "iree.npy"):
    np.testing.assert_allclose(np.load(path), expected, rtol=0, atol=2e-3)
print(json.loads(printed["quant-run"]), printed["iree-benchmark-module"])
