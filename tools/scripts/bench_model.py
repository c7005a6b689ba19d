"""Size, perplexity and decoding speed of a language model, beside PyTorch and torchao."""

from __future__ import annotations

import argparse
import copy
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import qnt.torch
import torch
import transformers

WINDOW = 512
Change = Callable[[Any], object]


def list_changes() -> dict[str, Change]:
    def ours(scheme: str) -> Change:
        return lambda model: qnt.torch.quantize_(model, scheme)

    changes: dict[str, Change] = {"PyTorch f32": lambda model: None}
    changes |= {s: ours(s) for s in ("int8", "int4", "nf4", "fp8", "mxfp4", "nvfp4")}
    try:
        from torchao.prototype.quantization.int4.inference_workflow import (
            PrototypeInt4WeightOnlyConfig,
        )
        from torchao.quantization import Int8WeightOnlyConfig, quantize_
    except ImportError as error:
        print(f"Without torchao: {error}")
        return changes
    int4 = PrototypeInt4WeightOnlyConfig(group_size=32)
    return changes | {
        "torchao int8": lambda model: quantize_(model, Int8WeightOnlyConfig()),
        "torchao int4": lambda model: quantize_(model, int4),
        "torchao int4, bf16": lambda model: quantize_(model.bfloat16(), int4),
    }


def count_bytes(tensor: torch.Tensor) -> int:
    if hasattr(tensor, "__tensor_flatten__"):
        return sum(count_bytes(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
    return int(tensor.nbytes)


def measure_size(model: Any) -> float:
    """Of the linear layers, in MB."""
    kinds = torch.nn.Linear | qnt.torch.QuantizedLinear | transformers.Conv1D
    layers = [layer for layer in model.modules() if isinstance(layer, kinds)]
    return sum(count_bytes(t) for layer in layers for t in layer.state_dict().values()) / 1e6


def measure_perplexity(model: Any, windows: torch.Tensor) -> float:
    return math.exp(statistics.mean(model(w[None], labels=w[None]).loss.item() for w in windows))


def time_tokens(model: Any, prompt: torch.Tensor, count: int) -> list[float]:
    output, seconds = model(prompt[None]), []
    for _ in range(count):
        start = time.perf_counter()
        output = model(output.logits[:, -1:].argmax(-1), past_key_values=output.past_key_values)
        seconds.append(time.perf_counter() - start)
    return seconds


def plot(rows: dict[str, tuple[float, float, float]], path: Path) -> None:
    from plots import BLUE, GREY, pyplot, save

    figure, panels = pyplot.subplots(1, 3, figsize=(9, 3), sharey=True)
    colors = [GREY if "torch" in name.lower() else BLUE for name in rows]
    titles = ("Linear layers, MB", "Perplexity", "Tokens a second")
    for panel, title, values in zip(panels, titles, zip(*rows.values(), strict=True), strict=True):
        panel.bar_label(panel.barh(list(rows), values, color=colors), fmt="%.1f", padding=2)
        panel.set(title=title, xlim=(0, 1.2 * max(values)), ylim=(len(rows) - 0.5, -0.5))
    save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="for perplexity; by default Python's manual")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens each")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plot", type=Path, help="an .svg file to write")
    options = parser.parse_args()

    text = options.text.read_text() if options.text else "".join(topics.values())
    ids = transformers.AutoTokenizer.from_pretrained(options.model)(text, return_tensors="pt")
    windows = ids.input_ids[0].unfold(0, WINDOW, WINDOW)
    windows = windows[:: max(len(windows) // options.windows, 1)][: options.windows]
    original = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    models = {}
    for name, change in list_changes().items():
        models[name] = copy.deepcopy(original)
        change(models[name])

    seconds: dict[str, list[float]] = {name: [] for name in models}
    rows = {}
    print("| Weights | Linear layers, MB | Perplexity | Tokens a second |\n|---|---|---|---|")
    with torch.no_grad():
        for _ in range(options.rounds):
            for name, model in models.items():
                seconds[name] += time_tokens(model, windows[0, :16], 16)
        for name, model in models.items():
            speed = 1 / statistics.median(seconds[name])
            rows[name] = (measure_size(model), measure_perplexity(model, windows), speed)
            print("| {} | {:.0f} | {:.2f} | {:.1f} |".format(name, *rows[name]), flush=True)
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
