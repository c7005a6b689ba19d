"""Exports a published language model to linalg, with torch-mlir."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers
from torch_mlir import fx


class Logits(torch.nn.Module):
    """From token ids to logits, without a cache."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, attn_implementation="eager"
        )
        # torch-mlir finds only buffers that are part of the state.
        for module in self.model.modules():
            for key, buffer in list(module.named_buffers(recurse=False)):
                module.register_buffer(key, buffer, persistent=True)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        # The model's own mask needs a cumulative sum, which linalg lacks.
        places = torch.arange(ids.shape[1])
        mask = torch.where(places[None] > places[:, None], -torch.inf, 0.0)
        return self.model(ids, attention_mask=mask[None, None], use_cache=False).logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for model.mlir and ids.npy")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="The capital of France is")
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    ids = tokenizer(options.prompt, return_tensors="pt").input_ids
    module = fx.export_and_import(
        Logits(options.model).eval(), ids, output_type="linalg-on-tensors"
    )
    options.folder.mkdir(parents=True, exist_ok=True)
    # Text, since torch-mlir's bytecode may be newer than MLIR 22 reads.
    with open(options.folder / "model.mlir", "wb") as file:
        module.operation.print(file=file, binary=True)
    np.save(options.folder / "ids.npy", ids.numpy())


if __name__ == "__main__":
    main()
