# REQUIRES: torch-extras
# RUN: %torch_python %s
# RUN: %torch_python %root/docs/examples/generate.py "What is the capital of France?" \
# RUN:   --tokens=12 | FileCheck %s
# CHECK: Paris
"""A published model's logits, against PyTorch on the same dequantized weights."""

import copy

import qnt
import torch
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
original = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
ids = transformers.AutoTokenizer.from_pretrained(NAME)(
    "Once upon a time", return_tensors="pt"
).input_ids
for scheme in ("int8", "int4", "nf4", "fp8", "mxfp4", "nvfp4"):
    model, dense = qnt.torch.quantize_(copy.deepcopy(original), scheme), copy.deepcopy(original)
    with torch.no_grad():
        for ours, theirs in zip(model.parameters(), dense.parameters(), strict=True):
            theirs.copy_(ours)
        torch.testing.assert_close(model(ids).logits, dense(ids).logits, rtol=0, atol=2e-3)
