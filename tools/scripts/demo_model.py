"""Generates text with a published model, and times that beside PyTorch."""

from __future__ import annotations

import argparse
import sys
import time
from typing import Any

import qnt.torch
import torch
import transformers


class Clock:
    """A streamer for `generate`, which gives it the prompt first. It may print the text."""

    def __init__(self, printer: Any = None) -> None:
        self.printer, self.times = printer, list[float]()

    def put(self, tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())
        if self.printer:
            self.printer.put(tokens)

    def end(self) -> None:
        if self.printer:
            self.printer.end()

    def get_speed(self) -> float:
        """Tokens a second, from the first to the last."""
        return (
            (len(self.times) - 2) / (self.times[-1] - self.times[1]) if len(self.times) > 2 else 0
        )


def run_demo(options: argparse.Namespace) -> None:
    start = time.perf_counter()
    model = qnt.torch.from_pretrained(
        options.model,
        options.scheme,
        activations=options.activations or None,
        device=options.device,
    )
    print("Compiling. Later runs take the code from a cache.", flush=True)
    decoder = qnt.torch.compile_decoder(model)
    print(f"Ready in {time.perf_counter() - start:.1f} s\n")

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.tokenizer or options.model)
    ids = tokenizer(options.prompt, return_tensors="pt").input_ids
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": options.prompt}]
        ids = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        ).input_ids
    ours = Clock(transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True))
    ours.put(ids)
    count = decoder.generate(ids, options.tokens, on_tokens=ours.put).shape[1]
    ours.end()

    # PyTorch gets the same weights, as floats.
    for module in model.modules():
        for name, weight in module._parameters.items():
            if isinstance(weight, qnt.torch.QuantizedWeight):
                module._parameters[name] = torch.nn.Parameter(weight.dequantize())
    theirs, ids = Clock(), ids.to(options.device)
    limits = {"min_new_tokens": count, "max_new_tokens": count}
    model.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, streamer=theirs, **limits
    )
    print(f"\nquant-mlir {ours.get_speed():8.1f} tokens a second")
    print(f"PyTorch    {theirs.get_speed():8.1f} tokens a second, in {model.dtype}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev demo", description=__doc__)
    parser.add_argument("--model", required=True, help="a name, a folder or a GGUF file")
    parser.add_argument("--tokenizer", help="a name or a folder; a GGUF file needs it")
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--scheme", default="int4", help="for weights that are floats")
    parser.add_argument("--activations", default="q8_0", help="empty leaves them in floats")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.model.endswith(".gguf") and not options.tokenizer:
        parser.error("a GGUF file needs --tokenizer")
    try:
        run_demo(options)
    except qnt.Error as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
