"""Size, perplexity and divergence from the float model, for any recipes.

A recipe is a scheme or a mix of ours, a GGUF file, torchao:int4, torchao:int8, or llama.cpp:TYPE
for `llama-quantize --pure`. With +samples after it, it sees the samples. After a comma come
keywords of `quantize_`, as in int4,calibration=min_max.
"""

from __future__ import annotations

import argparse
import copy
import importlib
import inspect
import subprocess
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import qnt.torch
import torch
import transformers

WINDOW = 512
# The samples are these modules' docstrings, and the text that is measured is Python's manual.
SAMPLED_MODULES = "argparse asyncio calendar decimal difflib doctest email.message logging mailbox"
SAMPLED_MODULES += " pathlib pickle smtplib statistics subprocess tarfile threading turtle unittest"


def read_docstrings() -> str:
    modules = [importlib.import_module(name) for name in SAMPLED_MODULES.split()]
    members = [member for module in modules for member in (module, *vars(module).values())]
    return "\n\n".join(dict.fromkeys(inspect.getdoc(member) or "" for member in members))


def take_windows(tokenizer: Any, text: str, count: int) -> torch.Tensor:
    ids = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0]
    if len(ids) < WINDOW:
        raise SystemExit(f"error: expected a text of at least {WINDOW} tokens")
    windows = ids.unfold(0, WINDOW, WINDOW)
    return windows[:: max(len(windows) // count, 1)][:count]


def count_bytes(tensor: torch.Tensor) -> int:
    if isinstance(tensor, qnt.torch.QuantizedWeight):
        return int(tensor.to_quantized().nbytes)
    if hasattr(tensor, "__tensor_flatten__"):
        return sum(count_bytes(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
    return int(tensor.nbytes)


def measure_size(model: Any) -> tuple[float, float]:
    """The megabytes of the linear layers' weights, and their bits for each."""
    kinds = torch.nn.Linear | transformers.Conv1D
    weights = [layer.weight for layer in model.modules() if isinstance(layer, kinds)]
    total = sum(map(count_bytes, weights))
    return total / 1e6, 8 * total / sum(weight.numel() for weight in weights)


def predict(model: Any, window: torch.Tensor) -> torch.Tensor:
    return model(window[None], use_cache=False).logits[0, :-1].float().log_softmax(-1)


def measure_quality(model: Any, windows: torch.Tensor, exact: list[torch.Tensor]) -> list[float]:
    """The perplexity, and the mean KL divergence of each token's distribution from `exact`."""
    loss = divergence = torch.zeros(())
    for window, expected in zip(windows, exact, strict=True):
        found = predict(model, window)
        loss = loss - found.gather(1, window[1:, None]).mean()
        divergence = divergence + (expected - found).mul_(expected.exp()).sum(-1).mean()
    return [float((loss / len(windows)).exp()), float(divergence / len(windows))]


def apply_torchao(model: Any, name: str) -> None:
    from torchao.prototype.quantization.int4.inference_workflow import (
        PrototypeInt4WeightOnlyConfig,
    )
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    configs = {"int4": PrototypeInt4WeightOnlyConfig(group_size=32), "int8": Int8WeightOnlyConfig()}
    quantize_(model, configs[name])


class LlamaCpp:
    def __init__(self, options: argparse.Namespace, folder: Path, samples: str) -> None:
        self.options, self.folder, self.samples = options, folder, samples

    def run(self, tool: str, *arguments: object) -> None:
        if not self.options.llama_cpp or not self.options.gguf:
            raise SystemExit("error: llama.cpp's recipes need --llama-cpp and --gguf")
        command = [self.options.llama_cpp / tool, *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode:
            raise SystemExit(f"{done.stderr[-2000:]}\nerror: {tool} failed")

    def quantize(self, name: str, has_samples: bool) -> Path:
        source, text, matrix = self.options.gguf, self.folder / "samples", self.folder / "i.gguf"
        if has_samples and not matrix.exists():
            text.write_text(self.samples)
            self.run("llama-imatrix", "-m", source, "-f", text, "-o", matrix, "--process-output")
        output = self.folder / "quantized.gguf"
        flags = ["--imatrix", matrix] * has_samples
        self.run("llama-quantize", "--pure", *flags, source, output, name)
        return output


def apply(recipe: str, original: Any, samples: torch.Tensor, peer: LlamaCpp) -> Any:
    name, *keywords = [recipe] if recipe.startswith("#") else recipe.split(",")
    name, has_samples = name.removesuffix("+samples"), name.endswith("+samples")
    tool, _, kind = name.partition(":")
    if tool == "llama.cpp" or name.endswith(".gguf"):
        path = peer.quantize(kind, has_samples) if tool == "llama.cpp" else name
        return qnt.torch.from_pretrained(path, progress=False)
    model = copy.deepcopy(original)
    if tool == "torchao":
        apply_torchao(model, kind)
        return model
    options: dict[str, Any] = dict(keyword.split("=", 1) for keyword in keywords)
    batches = samples[:, None].unbind() if has_samples else None
    return qnt.torch.quantize_(model, name, samples=batches, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=["int8", "int4", "int4+samples"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="to measure on; by default Python's manual")
    parser.add_argument("--windows", type=int, default=4, help=f"of {WINDOW} tokens each")
    parser.add_argument("--samples", type=Path, help="other text; by default Python's docstrings")
    parser.add_argument("--sample-windows", type=int, default=12)
    parser.add_argument("--llama-cpp", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--gguf", type=Path, help="the float model, for llama.cpp")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    text = options.text.read_text("utf-8") if options.text else "".join(topics.values())
    other = options.samples.read_text("utf-8") if options.samples else read_docstrings()
    windows = take_windows(tokenizer, text, options.windows)
    samples = take_windows(tokenizer, other, options.sample_windows)
    original = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    print(f"| Recipe | MB | Bits | Perplexity | Divergence | Seconds |\n{'|---' * 6}|")
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        exact = [predict(original, window) for window in windows]
        peer = LlamaCpp(options, Path(folder), tokenizer.decode(samples.flatten()))
        for recipe in options.recipes:
            start = time.perf_counter()
            model = original if recipe == "f32" else apply(recipe, original, samples, peer)
            seconds = time.perf_counter() - start
            figures = (*measure_size(model), *measure_quality(model, windows, exact), seconds)
            row = "| {} | {:.0f} | {:.2f} | {:.2f} | {:.4g} | {:.0f} |"
            print(row.format(recipe, *figures), flush=True)


if __name__ == "__main__":
    main()
